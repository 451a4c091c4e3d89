"""One table gives the same keys by any route, whatever else is carried."""

import json
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
import polars as pl
import pytest

from stream_pca.service.iterable import IterableSource
from stream_pca_connectors import opening
from stream_pca_connectors.files import reader
from stream_pca_connectors.keys import key_text
from stream_pca_connectors.selection import Demand
from tests.any_route import routes
from tests.any_route.tables import Case

ROWS = 240
COLUMNS = {
    "name": ["pump-1", "NA", "null", 'south, "east"', "off", "NaN", "насос"],
    "code": ["007", "7", "07", "1.10", "1.1"],
    "serial": [2**53 + 1, 2**53, 0, -1, 2**63 - 1],
    "mode": [7.0, 2.5, -1.0, 1e-05],
    "running": [True, False],
}
CHOICES = [["name"], ["code"], ["serial"], ["mode"], ["Running"], ["serial", "name", "running"]]
DEMANDS = [Demand(), Demand(carry=True), Demand(carry=True, typed=True, every_row=True)]
NAMED = {
    "memory": [name for name in routes.IN_MEMORY if name not in ("array", "arrays", "sparse")],
    "files": [name for name in routes.FILES if name not in ("npy", "libsvm", "command")],
    "topics": ["json topic", "csv topic", "avro topic", "protobuf topic"],
}


@dataclass
class Reading:
    keys: list
    learned: tuple
    carried: set


def read(demand, case, given, **more):
    options = case.reading | more
    if isinstance(given, str) or hasattr(given, "suffix"):
        source = opening.open_source([str(given)], demand, **options)
    else:
        items = [given] if hasattr(given, "shape") else given
        source = IterableSource(items, opening.selection(options, demand))
    with closing(source):
        batches = [batch for batch in iter(partial(source.read, 100), None) if len(batch)]
    carried = batches[-1].carried
    names = set() if carried is None else set(carried.columns)
    return Reading([key for batch in batches for key in batch.by], batches[-1].columns, names)


def case_for(by):
    rng = np.random.default_rng(0)
    cells = {name: (rng.integers(1, 999, ROWS) / 8).tolist() for name in "ab"}
    cells |= {name.lower(): (COLUMNS[name.lower()] * ROWS)[:ROWS] for name in by}
    cells["site"] = ["north"] * ROWS
    keys = [*map(key_text, zip(*(cells[name.lower()] for name in by), strict=True))]
    reading = {"by": by, "na": ["-1", "off"]}
    return Case(cells, reading, {}, ["a", "b"], np.empty((ROWS, 2)), None, None, [1, 7, 39]), keys


@pytest.mark.parametrize("by", CHOICES, ids=",".join)
@pytest.mark.parametrize("group", NAMED)
def test_keys_by_any_route(group, by, request, monkeypatch, tmp_path):
    every = routes.IN_MEMORY | routes.FILES
    if group == "topics":
        every = routes.topics(request.getfixturevalue("broker"))
    case, keys = case_for(by)
    for number, demand in enumerate(DEMANDS):
        monkeypatch.setattr(routes, "subscribed", partial(read, demand))
        for name in NAMED[group]:
            if name == "xlsx" and "serial" in by:  # a sheet's numbers are floats
                continue
            (folder := tmp_path / f"{name}{number}").mkdir()
            found = every[name](case, folder)
            assert found.keys == keys, name
            assert found.learned == ("a", "b"), name
            assert found.carried == ({*case.cells} - {"a", "b"} if demand.carry else set()), name


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_parts_have_the_keys_of_the_whole(name, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PART", 700)
    case, keys = case_for(["code"])
    lines = "\n".join(map(json.dumps, case.records()))
    (path := tmp_path / name).write_text(routes.as_csv(case) if name == "a.csv" else lines)
    with closing(opening.open_source([str(path)], by=["code", "@file"])) as source:
        openers = source.split()
    found = []
    for opener in openers:
        with closing(opener()) as part:
            found += [key for batch in iter(part.read, None) for key in batch.by]
    assert len(openers) > 2
    assert found == [f"{key},{path}" for key in keys]


@pytest.mark.parametrize("size", [15_000, 50_000])
def test_a_large_batch_has_the_keys_of_its_rows(size, tmp_path):
    rng = np.random.default_rng(0)
    cells = {name: rng.choice(COLUMNS[name], size).tolist() for name in ("name", "code", "running")}
    pl.DataFrame(cells | {"a": rng.random(size)}).write_parquet(path := tmp_path / "a.parquet")
    with closing(opening.open_source([str(path)], by=[*cells])) as source:
        found = [key for batch in iter(source.read, None) for key in batch.by]
    assert found == [*map(key_text, zip(*cells.values(), strict=True))]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_time_is_one_key_however_it_is_written(name, zone, tmp_path):
    keys = ["2026-03-01", "2026-03-01 12:30:00"] * 20
    moments = pl.Series([*map(datetime.fromisoformat, keys)])
    if zone:
        moments = moments.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    table = pl.DataFrame({"shift": moments, "a": np.random.default_rng(0).random(40)})
    writers = {"a.csv": table.write_csv, "a.jsonl": table.write_ndjson}
    writers.get(name, table.write_parquet)(path := tmp_path / name)
    with closing(opening.open_source([str(path)], by=["shift"])) as source:
        assert [key for batch in iter(source.read, None) for key in batch.by] == keys
