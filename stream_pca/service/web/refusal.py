"""An answer that is not a success."""

from __future__ import annotations

from collections.abc import Mapping


class RefusalError(Exception):
    def __init__(self, status: int, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status, self.headers = status, headers
