"""From what the user typed to the files that it names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_pca_connectors.protocol import SourceError

# What lies beside the data in a folder: hidden files, Spark's markers, Excel's locks, downloads.
_NOT_DATA = re.compile(
    r"[._].*|~\$.*|.*~|(readme|license|licence|notice)(\.\w+)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|png|jpe?g|html?|py|ipynb|npz|crc|md5|sha256|lock|tmp|part|partial|crdownload)",
    re.IGNORECASE,
)
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*=[^\s'\"]*")


@dataclass(frozen=True)
class Location:
    """One file: a path, a URL, or `-` for standard input."""

    address: str

    @property
    def remote(self) -> bool:
        return "://" in self.address

    @property
    def exists(self) -> bool:
        return self.remote or self.address == "-" or Path(self.address).exists()

    @property
    def regular(self) -> bool:
        """Whether it is a local file, which can be read again and from any offset."""
        return not self.remote and self.address != "-" and Path(self.address).is_file()

    @property
    def pipe(self) -> bool:
        return not self.remote and not self.regular

    @property
    def label(self) -> str:
        """Its name in messages."""
        if self.address == "-":
            return "standard input"
        return _SECRETS.sub("", self.address) if self.remote else self.address

    @property
    def key(self) -> str:
        """Its name in positions, the same from any working folder."""
        if self.remote or self.address == "-":
            return self.label
        return os.path.abspath(self.address)  # noqa: PTH100 (a link may be pointed elsewhere)

    def open_remote(self) -> Any:
        import fsspec

        # Without a block size, HTTP is one plain request, which any server can answer.
        options = {"block_size": 0} if self.address.startswith("http") else {}
        return fsspec.open(self.address, expand=False, **options)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Report a failure of the system or of a format's library as this file's."""
        try:
            yield
        except SourceError:
            raise
        except Exception as error:  # each file system and each format has errors of its own
            reason = getattr(error, "strerror", None) or str(error.__cause__ or error)
            if isinstance(error, FileNotFoundError) and not error.__cause__:
                reason = "no such file"
            if isinstance(missing := error.__cause__ or error, ModuleNotFoundError):
                reason = f"it needs the package {missing.name}, which is not installed"
            reason = _SECRETS.sub("", reason.strip().partition("\n")[0])[:300]
            shown = "".join(filter(str.isprintable, reason)) or type(error).__name__
            raise SourceError(f"{self.label}: cannot be read: {shown}") from None


def expand(specs: Sequence[str], *, wait: bool = False) -> list[str]:
    """The files that `specs` name, each once. With `wait`, a folder or glob may be empty."""
    found: dict[str, str] = {}
    for spec in specs:
        with Location(spec).explained():
            addresses = _remote(spec) if Location(spec).remote else _local(spec)
        if not addresses and not wait:
            raise SourceError(f"{Location(spec).label}: {_nothing_at(spec)}")
        for address in addresses:
            found.setdefault(address if "://" in address else os.path.realpath(address), address)
    return list(found.values())


def _nothing_at(spec: str) -> str:
    if Path(spec).is_dir():
        return "the folder holds no data files"
    return "no file matches" if glob.has_magic(spec) else "no such file"


def _local(spec: str) -> list[str]:
    if spec == "-":
        return [spec]
    spec = os.path.expanduser(spec)  # noqa: PTH111 (Path would drop a leading ./)
    if Path(spec).exists():
        return _in_order(_walk(spec)) if Path(spec).is_dir() else [spec]
    matches = glob.glob(spec, recursive=True)  # noqa: PTH207 (the pattern may be absolute)
    wanted = not spec.endswith("*")  # `*.tmp` asks for what `*` should pass over
    files = [path for path in matches if Path(path).is_file() and (wanted or _is_data(path))]
    return _in_order(files or (file for path in matches for file in _walk(path)))


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = filter(_is_data, folders)
        paths = (Path(parent, name) for name in names if _is_data(name))
        yield from (str(path) for path in paths if path.is_file())


def _remote(url: str) -> list[str]:
    if url.startswith(("http://", "https://")) or "::" in url:
        return [url]
    import fsspec

    system, path = fsspec.url_to_fs(url)
    if system.isdir(path):
        paths = [
            file for file in system.find(path) if all(map(_is_data, file[len(path) :].split("/")))
        ]
    else:
        paths = system.glob(path) if glob.has_magic(path) else [path]
    if url.startswith("file://"):
        return _in_order(paths)
    stem = re.split(r"[*?\[]", path)[0].rstrip("/")
    prefix = url[: url.rindex(stem)]  # the scheme, and any host and user
    return _in_order(prefix + file for file in paths)


def _is_data(path: str) -> bool:
    return not _NOT_DATA.fullmatch(Path(path).name)


def _in_order(paths: Iterable[str]) -> list[str]:
    """Sorted as people count: part-2 before part-10."""
    return sorted(paths, key=lambda path: re.sub("[0-9]+", lambda run: run[0].zfill(24), path))
