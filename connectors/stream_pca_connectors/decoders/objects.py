"""Python's own dicts, read as JSON objects are."""

from __future__ import annotations

from typing import Any

import msgspec

from stream_pca_connectors.decoders.decoded import BadMessageError
from stream_pca_connectors.decoders.fields import plain
from stream_pca_connectors.decoders.records import Parser, RecordDecoder


class ObjectDecoder(RecordDecoder):
    """
    >>> import numpy as np
    >>> from stream_pca_connectors.selection import Selection
    >>> rows = ObjectDecoder(Selection()).decode([{"a": np.int8(1), "v": np.ones(2), "b": True}])
    >>> rows.columns, rows.values.tolist()
    (('a', 'v[0]', 'v[1]'), [[1.0, 1.0, 1.0]])
    """

    def _parsers(self, record: Any) -> tuple[Parser, Parser]:
        return (
            lambda item: msgspec.convert(item, record, strict=False),
            lambda item: msgspec.convert(self._documents(item), list[record], strict=False),
        )

    def _documents(self, message: Any) -> list[Any]:
        try:
            return [msgspec.to_builtins(message, str_keys=True, enc_hook=plain)]
        except TypeError as error:
            raise BadMessageError(str(error)) from None
