"""Which reader a file needs."""

from __future__ import annotations

import re
from importlib import import_module

from stream_pca_connectors.files.formats import FOREIGN, FORMATS
from stream_pca_connectors.files.io.fingerprint import HEAD
from stream_pca_connectors.files.io.rotation import unpacked
from stream_pca_connectors.files.io.stream import Stream
from stream_pca_connectors.files.reader import BOM, Context, Reader, State
from stream_pca_connectors.protocol import SourceError

# Numbers hold too few letters to tell other code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_CONTROLS = bytes([*range(1, 9), *range(14, 26), *range(28, 32)])


def open_reader(stream: Stream, context: Context, state: State) -> Reader | None:
    """The reader of a stream that is still at its start, or None if too little has come."""
    head = stream.peek(HEAD)
    if not head or not (stream.ended or len(head) >= 1024 or re.search(rb"\S.*[\r\n]", head)):
        return None
    path = unpacked(stream.label.lower())
    named = next((name for name, each in FORMATS.items() if path.endswith(each.suffixes)), None)
    name = state.get("format") or context.options.format or binary_format(head)
    if not FORMATS[name or named or "csv"].binary:
        _refuse_foreign(stream.label, head)
        encoding = state.get("encoding") or context.options.encoding or _encoding(head)
        stream.decode(encoding)
        _refuse_binary(stream, context.options.separator or "")
        name, state = name or _text_format(stream, named), {**state, "encoding": encoding}
    name = name or named or "csv"
    module, _, title = FORMATS[name].reader.rpartition(".")
    reader: type[Reader] = getattr(import_module(f"..{module}", __package__), title)
    if context.options.transpose and not reader.TRANSPOSES:
        from stream_pca_connectors.files.formats.transposed import TransposedReader

        return TransposedReader(reader, stream, context, {**state, "format": name})
    return reader(stream, context, {**state, "format": name})


def _refuse_foreign(label: str, head: bytes) -> None:
    """A known binary format is foreign too, if `--format` has taken it for text."""
    if own := binary_format(head):
        raise SourceError(f"{label}: it is not text; its --format is {own}")
    for start, what in FOREIGN.items():
        if re.match(start, head):
            raise SourceError(f"{label}: it is {what}")


def _refuse_binary(stream: Stream, separator: str) -> None:
    """A tenth of random bytes are control characters. A log may have a run of zeros in it."""
    head = stream.peek(HEAD)
    controls = len(head) - len(head.translate(None, _CONTROLS.replace(separator.encode(), b"")))
    controls += len(re.findall(rb"\0+", head)) if (zeros := head.count(b"\0")) else 0
    if zeros > len(head) // 5 or controls > 2 + len(head) // 200:
        raise SourceError(
            f"{stream.label}: it is neither text nor a known binary format; "
            "name its --format, its --encoding or its --separator"
        )


def binary_format(head: bytes) -> str | None:
    return _by_start(head, binary=True)


def _by_start(head: bytes, binary: bool) -> str | None:
    starts = ((name, each.start) for name, each in FORMATS.items() if each.binary == binary)
    return next((name for name, start in starts if start and re.match(start, head)), None)


def _text_format(stream: Stream, named: str | None) -> str | None:
    """The format that the content shows, or None where the name is the better guide."""
    head = stream.peek(HEAD).removeprefix(BOM)
    found = _by_start(head, binary=False)
    if (named, found) == ("jsonl", "json") and not re.match(rb"\s*(\[|\{\s*\n)", head):
        return None  # its first line is too long to see the end of
    # One line may be a record, or hold them all.
    return None if named == "json" and b"\n" not in head.strip() else found


def _encoding(head: bytes) -> str:
    from charset_normalizer import from_bytes

    while len(head) == HEAD or (len(head) > HEAD // 2 and head[-1] > 127):
        head = head[: (len(head) - 1) // 4 * 4]  # the sample must not end inside a character
    # No chunk is scored as prose, since a table would score as badly in the right encoding.
    return from_bytes(
        head, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )[0].encoding
