"""Bare Protobuf messages, all of one type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stream_pca_connectors.decoders.decoded import Decoded
from stream_pca_connectors.decoders.encoded import EncodedDecoder, unframed
from stream_pca_connectors.decoders.protobuf.messages import Protobuf
from stream_pca_connectors.protocol import OtherDataError
from stream_pca_connectors.selection import Selection


class ProtobufDecoder(EncodedDecoder):
    """No message names its type, so the state does; it also holds the fields added to it."""

    def __init__(self, selection: Selection, kind: Protobuf, *, names: Sequence[str] = ()) -> None:
        super().__init__(selection, unframed(kind), names=names)
        self._type, self._added = kind.descriptor.full_name, kind.added

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        before = len(self._added)
        rows = super().decode(messages)
        if rows.faults and len(self._added) > before:  # later messages may vouch for earlier ones
            return super().decode(messages)
        return rows

    def state(self) -> Any:
        state = super().state()
        return state and state | {"type": self._type, "added": sorted(self._added)}

    def restore(self, state: Any) -> None:
        if state is not None:
            if state["type"] != self._type:
                raise OtherDataError(
                    f"the snapshot was made with --protobuf-message {state['type']}, "
                    f"not {self._type}"
                )
            self._added.update(state["added"])
        super().restore(state)
