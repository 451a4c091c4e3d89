"""HDF5 files and zarr stores, and the layouts that AnnData, 10x, MATLAB and NetCDF give them."""

from __future__ import annotations

from abc import abstractmethod
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_pca_connectors.files.formats.sliced import (
    GENES,
    SlicedReader,
    Table,
    plain_tables,
    tenx_tables,
)
from stream_pca_connectors.protocol import SourceError, needs_library
from stream_pca_connectors.tables.slicing import Compressed
from stream_pca_connectors.wording import quoted

Nodes = Mapping[str, Any]
"""Every group and array by its path. The root's is empty."""
_SPARSE = "data", "indices", "indptr"
_MATLAB_NUMBERS = (b"double", b"single", b"logical", b"int", b"uint")


class _HierarchyReader(SlicedReader):
    @abstractmethod
    def nodes(self) -> Nodes: ...

    def tables(self) -> Mapping[str, Table]:
        nodes = self.nodes()
        if "obs" in nodes and "var" in nodes and "mod" not in nodes and (tables := _anndata(nodes)):
            self.usual = "X"
            return tables
        if tables := _tenx(nodes):
            self.usual = GENES
            return tables
        if not self.options.array and any("pandas_type" in node.attrs for node in nodes.values()):
            raise SourceError(
                f"{self.label}: it is a store of pandas, which scatters a frame's columns over "
                "several arrays; save the frame with to_parquet"
            )
        tables, sparse = {}, set()
        for path, node in nodes.items():
            inside = path.rpartition("/")[0] in sparse or path.startswith("#")  # MATLAB's own
            if not inside and (table := _table(node)):
                tables[path or "/"] = table
                sparse |= {path} if isinstance(table.values, Compressed) else set()
        return plain_tables(tables)


class Hdf5Reader(_HierarchyReader):
    def nodes(self) -> Nodes:
        with needs_library(self.label, "hdf5", "h5py"):
            import h5py

        stream = self.stream
        file = stream.random_access()
        root = h5py.File(stream.location.address if stream.plain else file, "r")
        nodes = {"": stream.closing.enter_context(root)}
        root.visititems(nodes.__setitem__)  # it passes over links, and an object's second names
        asked = (self.options.array or "").strip("/")
        for path, group in nodes.items():
            for name in group if isinstance(group, h5py.Group) else ():
                link, place = group.get(name, getlink=True), f"{path}/{name}".lstrip("/")
                meant = not asked or f"{asked}/".startswith(f"{place}/")
                if meant and isinstance(link, h5py.ExternalLink):
                    raise SourceError(
                        f"{self.label}: {quoted(place)} is a link to {quoted(link.path)} in "
                        f"{quoted(link.filename)}; read that file, or pick a table of this one "
                        "with --array"
                    )
        if asked and (node := root.get(asked)) is not None and node.id.fileno == root.id.fileno:
            nodes.setdefault(asked, node)
        return nodes


class ZarrReader(_HierarchyReader):
    def nodes(self) -> Nodes:
        with needs_library(self.label, "zarr", "zarr"):
            import zarr

        root: Any = zarr.open(self.stream.location.address, mode="r")
        members = root.members(max_depth=None) if hasattr(root, "members") else ()
        return {"": root, **dict(sorted(members, key=lambda member: member[0]))}


def _table(node: Any) -> Table | None:
    attrs = node.attrs
    if "MATLAB_class" in attrs:
        return _matlab(node)
    if hasattr(node, "shape"):
        return Table(node, decode=_unpacking(node)) if node.shape else None
    kind = str(attrs.get("encoding-type") or attrs.get("h5sparse_format")).removesuffix("_matrix")
    if kind not in ("csr", "csc"):
        return None
    return Table(_compressed(node, attrs.get("shape", attrs.get("h5sparse_shape")), kind))


def _compressed(group: Any, shape: Any, kind: str) -> Compressed:
    data, indices, indptr = (group[name] for name in _SPARSE)
    return Compressed(data, indices, indptr, (int(shape[0]), int(shape[1])), kind)


def _matlab(node: Any) -> Table | None:
    """MATLAB stores by column, so HDF5 shows the axes in reverse."""
    attrs = node.attrs
    if not bytes(attrs["MATLAB_class"]).startswith(_MATLAB_NUMBERS) or attrs.get("MATLAB_empty"):
        return None
    if "MATLAB_sparse" not in attrs:
        return None if node.dtype.names else Table(node, reversed_axes=True)  # complex
    if "data" not in node or node["data"].dtype.names:
        return None
    shape = int(attrs["MATLAB_sparse"]), len(node["jc"]) - 1
    return Table(Compressed(node["data"], node["ir"], node["jc"], shape, "csc"))


def _unpacking(array: Any) -> Any:
    """By the CF conventions, which NetCDF and xarray follow, some values are codes for a gap."""
    attrs = array.attrs
    codes = [attrs[name] for name in ("_FillValue", "missing_value") if name in attrs]
    if "_ARRAY_DIMENSIONS" in attrs and array.fill_value is not None:  # xarray, in zarr 2
        codes.append(array.fill_value)
    if not (codes or "scale_factor" in attrs or "add_offset" in attrs):
        return None
    return partial(_unpacked, codes, attrs.get("scale_factor", 1), attrs.get("add_offset", 0))


def _unpacked(codes: list[Any], scale: Any, offset: Any, stored: NDArray[Any]) -> NDArray[Any]:
    values = stored.astype(np.promote_types(stored.dtype, np.float32)) * np.ravel(scale)[0] + offset
    for code in codes:  # xarray, in zarr 3, writes a float as text
        number = np.frombuffer(b64decode(code), "<f8") if isinstance(code, str) else code
        values[np.isin(stored, np.asarray(number).astype(stored.dtype))] = np.nan
    return np.asarray(values)


def _anndata(nodes: Nodes) -> dict[str, Table]:
    """See "On-disk format" in AnnData's documentation."""
    tables = {}
    for path, node in nodes.items():
        group = path.rpartition("/")[0]
        wanted = path in ("X", "raw/X") or group in ("layers", "obsm")
        if wanted and (table := _table(node)) and table.numeric:
            genes = _frame(nodes, "raw/var" if group == "raw" else "var")
            names = None if group == "obsm" else next(iter(genes.values()), None)
            labels = _frame(nodes, "obs")
            tables[path] = Table(table.values, False, names, labels, [*labels][:1])
    return tables


def _frame(nodes: Nodes, path: str) -> dict[str, Any]:
    """The columns of a data frame, its index first."""
    frame = nodes[path]
    if hasattr(frame, "shape"):  # before AnnData 0.7
        index, columns = "index", {name: frame[name] for name in (frame.dtype.names or ())[:1]}
    elif index := frame.attrs.get("_index"):
        names = [index, *frame.attrs.get("column-order", ())]
        columns = {name: _column(nodes.get(f"{path}/{name}")) for name in names}
    else:
        return {}
    renamed = {index: f"{path}_names"} if index in ("_index", "index") else {}
    return {renamed.get(name, name): c for name, c in columns.items() if c is not None}


def _column(node: Any) -> Any:
    if node is None or hasattr(node, "shape"):  # AnnData 0.7 has bare codes for categories
        return None if node is None or "categories" in node.attrs else node
    if "codes" in node:
        return _Coded(node["codes"], _column(node["categories"]))
    return _Masked(node["values"], node["mask"]) if "mask" in node else None


@dataclass(frozen=True)
class _Coded:
    codes: Any
    categories: Any

    def __getitem__(self, rows: slice) -> Any:
        return np.array([*np.asarray(self.categories[:], object), None], object)[self.codes[rows]]


@dataclass(frozen=True)
class _Masked:
    values: Any
    mask: Any

    def __getitem__(self, rows: slice) -> Any:
        return np.where(self.mask[rows], None, np.asarray(self.values[rows], object))  # type: ignore[call-overload]


def _tenx(nodes: Nodes) -> dict[str, Table]:
    """Cell Ranger writes the group `matrix`, and before version 3 one for each genome."""
    tables: dict[str, Table] = {}
    for path, group in nodes.items():
        if all(f"{path}/{name}" in nodes for name in ("barcodes", "shape", *_SPARSE)):
            matrix = _compressed(group, group["shape"][:], "csc")
            if "features" in group:
                genes, kinds = group["features/name"], group["features"].get("feature_type")
                tables |= tenx_tables(matrix, genes, kinds, group["barcodes"])
            else:
                found = tenx_tables(matrix, group["gene_names"], None, group["barcodes"])
                tables[path] = found[GENES]
    return tables
