"""One file: where it is, what it is called in messages, and how a failure of it is told."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from stream_pca_connectors.protocol import SourceError

_LOGIN = re.compile(r"(?<=://)(?:[^/?#]*|[^/?#:]*:(?!\d*[/?#]|:)[^@]*)@")
_QUERY = re.compile(r"(?i)(https?://[^?#]*)[?#].*|[?#][^/]*=.*", re.DOTALL)
"""In other URLs, `?` may be a glob and `#` part of a name."""
_HTTP = re.compile(r"(?i)https?://.*", re.DOTALL)
WAL = "-wal"
_SILENCE = 300.0
"""Seconds that a server may send nothing. A download as a whole may take any time."""


class Signature(NamedTuple):
    """While it stays the same, so does the file."""

    inode: int = 0
    size: int = 0
    modified: int = 0
    changed: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> Signature:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def with_log(self, path: str) -> Signature:
        """A commit to an SQLite database may change only its write-ahead log."""
        if not os.access(log := path + WAL, os.F_OK):
            return self
        with suppress(OSError):
            if (status := Path(log).stat()).st_size:
                return self._replace(changed=max(self.changed, status.st_mtime_ns) + status.st_size)
        return self


def _signatures_in(folder: str) -> Iterator[Signature]:
    for item in [*os.scandir(folder)]:
        with suppress(FileNotFoundError):  # a chunk that was being written
            yield Signature.of(item.stat())
            yield from _signatures_in(item.path) if item.is_dir(follow_symlinks=False) else ()


def without_secrets(url: str) -> str:
    """
    >>> without_secrets("zip://a.csv::https://me:pw@host/b.zip?sig=1#token")
    'zip://a.csv::https://host/b.zip'
    """
    return _QUERY.sub(r"\1", _LOGIN.sub("", url))


@dataclass(frozen=True)
class Location:
    """A path, a URL, or `-` for standard input."""

    address: str
    in_table: bool = False
    """Whether a table's log lists it, so that its rows count even if another file has the same."""

    @property
    def remote(self) -> bool:
        return "://" in self.address

    @property
    def regular(self) -> bool:
        """Whether it is a local file, which can be read again and from any offset."""
        return not self.remote and self.address != "-" and Path(self.address).is_file()

    @cached_property
    def pipe(self) -> bool:
        return self.address == "-" or self._kind() not in (None, stat.S_IFREG, stat.S_IFDIR)

    @property
    def store(self) -> bool:
        """Whether it is a folder that stands for one file, as zarr's do."""
        if self.remote:
            return self.address.endswith("/") and not _HTTP.search(self.address)
        return self.address != "-" and self._kind() == stat.S_IFDIR

    def _kind(self) -> int | None:
        try:
            return None if self.remote else stat.S_IFMT(os.stat(self.address).st_mode)  # noqa: PTH116
        except FileNotFoundError:
            return None

    @property
    def http(self) -> bool:
        return bool(_HTTP.match(self.address))

    @property
    def label(self) -> str:
        """Its name in messages."""
        if self.address == "-":
            return "standard input"
        return without_secrets(self.address) if self.remote else self.address

    @cached_property
    def key(self) -> str:
        """Its name in positions, the same from any working folder."""
        if self.remote or self.address == "-":
            return self.label
        return os.path.abspath(self.address)  # noqa: PTH100 (a link may be pointed elsewhere)

    def signature(self) -> Signature | None:
        """None if there is no such file, and a blank one if it cannot be told."""
        if self.address == "-" or _HTTP.search(self.address):
            return Signature()
        try:
            if not self.remote:
                status = os.stat(self.address)  # noqa: PTH116 (twice as fast)
                if not stat.S_ISDIR(status.st_mode):
                    return Signature.of(status).with_log(self.address)
                parts = [Signature.of(status)._replace(size=0), *_signatures_in(self.address)]
                _, sizes, modified, changed = zip(*parts, strict=True)
                return Signature(status.st_ino, sum(sizes), max(modified), max(changed))
            import fsspec

            system, path = fsspec.url_to_fs(self.address)
            return Signature(changed=int(system.ukey(path)[:15], 16))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open_remote(self) -> Any:
        import fsspec

        if not (url := _HTTP.search(self.address)):
            return fsspec.open(self.address, expand=False)
        from aiohttp import ClientTimeout

        # aiohttp would quote the URL its own way, which spoils a signature, and ignore proxies.
        timeout = ClientTimeout(sock_connect=30, sock_read=_SILENCE)
        options = {"encoded": True, "client_kwargs": {"timeout": timeout, "trust_env": True}}
        if self.http:  # one plain request, which any server can answer
            options["block_size"] = 0
        scheme, _, rest = url[0].partition("#")[0].partition(":")
        sent = quote(f"{scheme.lower()}:{rest}", safe="%/:?=&@!$'()*+,;[]")
        options_by_link: dict[str, Any] = {scheme.lower(): options}
        return fsspec.open(self.address[: url.start()] + sent, expand=False, **options_by_link)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Report a failure of the system or of a format's library as this file's."""
        try:
            yield
        except SourceError:
            raise
        except Exception as error:  # each file system and each format has errors of its own
            raise SourceError(f"{self.label}: cannot be read: {self._reason(error)}") from None

    def _reason(self, error: Exception) -> str:
        cause: BaseException = error
        while cause.__cause__ and isinstance(cause, FileNotFoundError | ImportError):
            cause = cause.__cause__  # fsspec gives these for all sorts of faults
        if isinstance(cause, ModuleNotFoundError):
            return f"it needs the package {cause.name}, which is not installed"
        if isinstance(status := getattr(cause, "status", None), int) and status >= 400:
            from http.client import responses

            return f"the server answered {status} {responses.get(status, '')}".strip()
        if isinstance(cause, TimeoutError):
            return "the server did not answer in time"
        if isinstance(cause, FileNotFoundError):
            return "no such file"
        reason = getattr(cause, "strerror", None) or str(cause)
        reason = reason.replace(self.address, self.label).strip().partition("\n")[0]
        reason = re.sub(r"(?<!\S)\S*://\S*", lambda url: without_secrets(url[0]), reason)
        return "".join(filter(str.isprintable, reason))[:300] or type(cause).__name__
