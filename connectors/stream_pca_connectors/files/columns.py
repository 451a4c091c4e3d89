"""What the files of one source pass on to each other about their columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stream_pca_connectors.selection import Selection
from stream_pca_connectors.tables.columns import Columns

if TYPE_CHECKING:
    from stream_pca_connectors.decoders.records import RecordDecoder


class FileColumns(Columns):
    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, _json_decoder)
        self.header: list[str] = []
        """The names of the latest text table, for a sequel that has no header of its own."""
        self.first_index: int | None = None
        """Whether LIBSVM input counts its features from 0 or from 1."""

    def state(self) -> dict[str, Any]:
        return {**super().state(), "header": self.header, "first_index": self.first_index}

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self.header, self.first_index = state["header"], state["first_index"]


def _json_decoder(selection: Selection) -> RecordDecoder:
    from stream_pca_connectors.decoders.json import JsonDecoder

    return JsonDecoder(selection)
