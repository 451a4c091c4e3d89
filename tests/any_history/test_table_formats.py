"""A table's folder also holds rows that were deleted or rewritten."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.files.reading import await_rows, drain, source
from tests.service.programs import assert_batch_pca

CALL = ("fit", "lake/t", "--snapshots", "s", "--json")


def table(rows):
    sites = [["a b", "c%2F/é"][i % 2] for i in range(len(rows))]
    return pa.table([*rows.T, sites], [*"abcd", "site"])


def add(rows, mode="append", **options):
    write_deltalake("lake/t", table(rows), mode=mode, partition_by="site", **options)


@pytest.fixture
def lake(cli, rows):
    """The first 300 rows, after an overwrite and a compaction."""
    add(rows * 100)
    add(rows[:100], "overwrite")
    add(rows[100:300])
    DeltaTable("lake/t").optimize.compact()


@pytest.mark.parametrize("spec", ["lake/t", "lake", "lake/t/**/*.parquet", "file://{}/lake/t", "*"])
def test_only_live_files_are_read(cli, lake, rows, spec):
    specs = Path().rglob("*.parquet") if spec == "*" else [spec.format(Path.cwd())]
    assert_batch_pca(cli("fit", *specs, "--json").json, rows[:300])


def test_workers_share_the_live_files(lake):
    assert sum(len(drain(part()).values) for part in source("lake").split()) == 300


def test_rows_that_were_appended_twice_are_in_the_table_twice(cli, rows):
    add(rows)
    add(rows)
    assert_batch_pca(cli(*CALL).json, np.tile(rows, (2, 1)))


def test_a_resume_takes_appended_rows_across_compaction_and_vacuum(cli, lake, rows):
    cli(*CALL)
    add(rows[300:400])
    DeltaTable("lake/t").optimize.compact()
    assert_batch_pca(cli(*CALL).json, rows[:400])
    DeltaTable("lake/t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    add(rows[400:])
    assert_batch_pca(cli(*CALL).json, rows)


def test_a_table_is_followed_from_the_version_that_was_begun(lake, rows):
    begun = source("lake/t")
    first = begun.read(10).values.tolist()
    position = begun.position()
    begun.close()
    add(rows[300:400])
    DeltaTable("lake/t").optimize.compact()
    opened = source("lake/t", follow=True, position=position)
    later = await_rows(opened, 390)
    add(rows[400:])
    assert sorted(first + later + await_rows(opened, 200)) == sorted(rows.tolist())
    opened.close()


def test_rows_that_left_the_table_since_the_snapshot_are_refused(cli, lake):
    cli(*CALL)
    DeltaTable("lake/t").delete("a > 10")
    assert "deleted or changed rows" in cli(*CALL, status=1).err


def test_appended_rows_that_were_vacuumed_unread_are_refused(cli, lake, rows):
    cli(*CALL)
    add(rows[300:])
    DeltaTable("lake/t").optimize.compact()
    DeltaTable("lake/t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "lacks its file" in cli(*CALL, status=1).err


def test_merge_refuses_one_table_before_and_after_a_compaction(cli, lake, rows):
    cli("fit", "lake/t", "-o", "before.npz")
    add(rows[300:])
    DeltaTable("lake/t").optimize.compact()
    cli("fit", "lake/t", "-o", "after.npz")
    assert "both hold" in cli("merge", "before.npz", "after.npz", "-o", "m.npz", status=1).err


def test_a_snapshot_that_read_the_table_as_a_folder_is_refused(cli, lake):
    Path("lake/t/_delta_log").rename("log")
    cli(*CALL)
    Path("log").rename("lake/t/_delta_log")
    assert "have left the Delta table" in cli(*CALL, status=1).err


def test_column_mapping_is_refused(cli, rows):
    add(rows, configuration={"delta.columnMapping.mode": "name"})
    assert "column mapping" in cli(*CALL, status=1).err


def test_deletion_vectors_are_refused_where_there_are_any(cli, rows):
    add(rows, configuration={"delta.enableDeletionVectors": "true"})
    assert_batch_pca(cli("fit", "lake", "--json").json, rows)
    log = Path("lake/t/_delta_log/00000000000000000000.json")
    actions = [*map(json.loads, log.read_text().splitlines())]
    next(action for action in actions if "add" in action)["add"]["deletionVector"] = {
        "storageType": "i",
        "pathOrInlineDv": "unread",
        "sizeInBytes": 40,
        "cardinality": 6,
    }
    log.write_text("\n".join(map(json.dumps, actions)))
    assert "deletion vectors" in cli("fit", "lake", status=1).err


def test_without_the_library_its_extra_is_named(cli, lake, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert '"delta" extra, or just: pip install deltalake' in cli(*CALL, status=1).err


@pytest.mark.parametrize("spec", ["lake", "lake/t", "lake/t/data", "lake/t/data/*/*.parquet"])
@pytest.mark.parametrize(
    ("kind", "marker"),
    [("Iceberg", "metadata/00001-ab.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_table_formats_are_refused_by_name(cli, rows, kind, marker, spec):
    for path in (data := Path("lake/t/data/day=1/0.parquet"), Path("lake/t", marker)):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
    pq.write_table(table(rows), data)
    assert f"Apache {kind} table" in cli("fit", spec, status=1).err


def test_a_table_is_known_after_a_compaction_and_a_move(cli, lake, rows):
    call = ("fit", "lake", *CALL[2:])
    add(rows[300:400])
    cli(*call)
    DeltaTable("lake/t").optimize.compact()
    add(rows[400:])
    Path("lake/t").rename("lake/moved")
    assert_batch_pca(cli(*call).json, rows)
    shutil.copytree("lake/moved", "lake/t")
    assert "is a copy of" in cli(*call, status=1).err
