"""Folders that are one data set: what is in them beside the rows, and zarr's as one file."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import accumulate
from typing import Any

from xxhash import xxh3_64, xxh3_128

from stream_pca_connectors.files.formats import ZARR
from stream_pca_connectors.files.io.fingerprint import digest_of

ZARR_MARKERS = {"zarr.json", ".zarray", ".zgroup"}
_LOCAL_SAMPLES, _REMOTE_SAMPLES, _SAMPLE = 1024, 64, 1 << 15
_TENX = re.compile(r"(.*)(matrix\.mtx|(?:barcodes|features|genes)\.tsv)(\.\w+)?")
_MODELS = {"format_version.npy", "meta.npy"}, {"features.npy", "components.npy", "mean.npy"}


def _files_of(store: str) -> tuple[Any, str, dict[str, int]]:
    """Its file system, its root, and the size of each file."""
    import fsspec

    system, root = fsspec.url_to_fs(store)
    found = sorted(system.find(root, detail=True).items())
    return system, root, {path: info["size"] for path, info in found}


def zarr_digest(address: str) -> int:
    """Of all the bytes of a store."""
    (system, _, paths), digest = _files_of(address), xxh3_64()
    for path in paths:
        with system.open(path) as file:
            digest.update(digest_of(file).to_bytes(8))
    return digest.intdigest()


def zarr_fingerprint(address: str) -> bytes:
    """What stands for a store's content: its files' names and sizes, and samples of them."""
    system, root, sizes = _files_of(address)
    paths, ends = [*sizes], [*accumulate(sizes.values())]
    digest = xxh3_128(ascii([(path.removeprefix(root), sizes[path]) for path in paths]).encode())
    count = _REMOTE_SAMPLES if "://" in address else _LOCAL_SAMPLES
    places = {len(paths) * step // count for step in range(count)}
    places |= {bisect_right(ends, sum(ends[-1:]) * step // count) for step in range(count)}
    last_chunks = {re.sub(r"(/[\d.]+)+$", "", path): place for place, path in enumerate(paths)}
    places |= {*last_chunks.values()}
    for place in sorted(places - {len(paths)}):
        digest.update(system.cat_file(paths[place], 0, _SAMPLE))
    return ZARR + digest.hexdigest().encode()


def with_whole_stores(paths: Iterable[str]) -> list[str]:
    """The files of a remote listing, with each zarr store as its folder, which ends in a slash."""
    parts = [path.rpartition("/") for path in paths]
    roots = {f"{folder}/" for folder, _, name in parts if name in ZARR_MARKERS}

    def outermost(path: str) -> str:
        folders = accumulate(f"{name}/" for name in path.split("/")[:-1])
        return next(filter(roots.__contains__, folders), path)

    return [*dict.fromkeys(outermost("".join(each)) for each in parts)]


def without_companions(paths: Collection[str]) -> list[str]:
    """A listing without what describes the rows of another file, or is a model of them."""
    tenx = {path: found for path in paths if (found := _TENX.fullmatch(path))}
    matrices = {found[1] for found in tenx.values() if found[2] == "matrix.mtx"}
    listed = {*paths}

    def is_companion(path: str) -> bool:
        name = path.rpartition("/")[2]
        folder = path.removesuffix(name)
        if f"{folder}state.json" in listed and f"{folder}dataset_info.json" in listed:
            # Hugging Face keeps the results of `map` and `filter` beside the rows.
            return name.startswith("cache-") or not name.endswith(".arrow")
        if path in tenx:
            return tenx[path][1] in matrices and tenx[path][2] != "matrix.mtx"
        return name == "dataset_dict.json" or (name.endswith(".npz") and _is_model(path))

    return [path for path in paths if not is_companion(path)]


def is_model(members: Iterable[str]) -> bool:
    """Whether an .npz of these members is a snapshot or an export."""
    return any(map({*members}.issuperset, _MODELS))


def _is_model(path: str) -> bool:
    import zipfile

    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return is_model(archive.namelist())
    return os.path.split(path)[1].startswith("snapshot-")  # it is remote, or was just pruned


def tenx_companions(matrix: str) -> tuple[list[str], list[str]]:
    """The names that the genes and the barcodes of a 10x matrix may have."""
    if not (found := _TENX.fullmatch(matrix)):
        return [], []
    genes, barcodes = (
        [f"{found[1]}{stem}.tsv{end}" for stem in stems for end in {found[3] or "", "", ".gz"}]
        for stems in (("features", "genes"), ("barcodes",))
    )
    return genes, barcodes
