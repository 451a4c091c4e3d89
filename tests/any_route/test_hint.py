"""A label that explains most of the variance draws one hint, by any route; nothing else does."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from stream_pca_connectors.opening import open_source
from stream_pca_connectors.selection import Demand
from tests.any_route import routes
from tests.any_route.tables import Case
from tests.any_route.test_keys import NAMED


def fleet(pumps=200, rows=1200, apart=5.0):
    rng = np.random.default_rng(0)
    which = np.arange(rows) % pumps
    values = apart * rng.normal(size=(pumps, 4))[which] + rng.normal(size=(rows, 4))
    labels = {"pump": [f"pump-{n}" for n in which], "shift": rng.choice(["day", "night"], rows)}
    return pd.DataFrame(values.round(3), columns=[*"abcd"]).assign(**labels)


def case_of(frame):
    return Case(frame.to_dict("list"), {}, {}, [], np.empty((len(frame), 0)), None, None, [1, 39])


def hints(caplog):
    found = [message for message in caplog.messages if "--by" in message]
    caplog.clear()
    return found


def read(frame, folder, demand=None, **options):
    frame.to_csv(folder / "a.csv", index=False)
    with closing(open_source([str(folder / "a.csv")], demand, **options)) as source:
        while source.read() is not None:
            pass


@pytest.mark.parametrize("group", NAMED)
@pytest.mark.slow
def test_one_hint_by_any_route(group, request, tmp_path, caplog):
    every = routes.IN_MEMORY | routes.FILES
    if group == "topics":
        every = routes.topics(request.getfixturevalue("broker"))
    for name in NAMED[group]:
        for count, frame in enumerate([fleet(pumps=150, rows=150), fleet()]):
            (folder := tmp_path / f"{name}{count}").mkdir()
            every[name](case_of(frame), folder)
            found = hints(caplog)
            assert len(found) == count, name
            assert all("--by pump " in hint for hint in found)


def test_a_sorted_file_a_boolean_and_gaps(tmp_path, caplog):
    read(fleet(rows=40_000).sort_values("pump"), tmp_path)
    assert len(hints(caplog)) == 1
    frame = fleet(pumps=2, rows=200)
    frame["is on"] = frame.pop("pump") == "pump-0"
    frame.loc[::7, "a"], frame.loc[::9, "b"] = np.nan, -9999
    read(frame, tmp_path, na="-9999")
    [hint] = hints(caplog)
    assert "--by 'is on' " in hint


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_no_hint_for_times(name, tmp_path, caplog):
    frame = fleet(pumps=20)
    frame["pump"] = [f"2027-01-01T00:00:{n % 20:02}" for n in range(len(frame))]
    routes.FILES[name[2:]](case_of(frame), tmp_path)
    assert not hints(caplog)


def test_no_hint_by_chance(tmp_path, caplog):
    wild = fleet(apart=0)
    wild.loc[7, ["a", "pump"]] = 1e9, "test"
    few = (fleet(pumps=1200 // each, apart=0) for each in (1, 2, 3))
    for frame in (wild, fleet(apart=0.5), fleet(pumps=1), *few):
        read(frame, tmp_path)
        assert not hints(caplog)


def test_no_hint_where_it_is_of_no_use(tmp_path, caplog):
    for demand in (Demand(needs=(*"abcd",)), Demand(texts=("shift",)), Demand(advise=False)):
        read(fleet(), tmp_path, demand)
    read(fleet(), tmp_path, by="shift")
    read(fleet(), tmp_path, exclude="pump")
    assert not hints(caplog)


def test_workers_do_not_repeat_it(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("stream_pca_connectors.files.reader.PART", 30_000)
    routes.dask_csv(case_of(fleet(pumps=20, rows=3000)), tmp_path)
    assert len(hints(caplog)) <= 1
