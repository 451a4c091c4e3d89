"""`--transpose` gives what the table would, had it been saved the other way round."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stream_pca_connectors.protocol import SourceError
from tests.files.formats import WRITERS, X, annotated, written
from tests.files.reading import drain, lines, read, source, text

pytestmark = pytest.mark.usefixtures("small_blocks")

SAMPLES = [f"s{i}" for i in range(4)]
GENES = [f"g{i}" for i in range(len(X))]


@pytest.mark.parametrize(
    "name", [name for name in WRITERS if name not in ("libsvm", "records.npy", "records.h5")]
)
def test_every_format_transposes_and_resumes(tmp_path, name):
    opened = source(path := written(tmp_path, name), transpose=True)
    first, position = opened.read(limit=1), opened.position()
    opened.close()
    assert len(first) == 1
    assert_array_equal(read(path, transpose=True, position=position).values, X.T[1:])
    with pytest.raises(SourceError, match="not reading with this --transpose"):
        read(path, position=position)
    parts = source(path, transpose=True).split()
    assert_array_equal(np.vstack([drain(part()).values for part in parts]), X.T)


@pytest.mark.parametrize("name", ["libsvm", "records.npy", "records.h5"])
def test_where_it_makes_no_sense(tmp_path, name):
    with pytest.raises(SourceError, match="--transpose"):
        read(written(tmp_path, name), transpose=True)


@pytest.mark.parametrize(
    ("corner", "names"),
    [
        ("", GENES),
        ("gene", GENES),
        (False, GENES),
        ("gene_id", [str(7 * i % 300) for i in range(300)]),
        ("nm", [f"{400 + i / 2:g}" for i in range(300)]),
    ],
)
def test_the_first_column_names_the_variables(tmp_path, corner, names):
    pd.DataFrame(X, names, SAMPLES).to_csv(tmp_path / "a.csv", index_label=corner)
    table = read(tmp_path / "a.csv", transpose=True, carry=True)
    assert_array_equal(table.values, X.T)
    assert table.columns == tuple(names)
    assert table.carried() == [(sample,) for sample in SAMPLES]


def test_options_speak_of_the_columns_that_come_out(save, caplog):
    path = save("gene,about,s1,s2\na,x,1,off\nb,y,-1,4\nb,z,5,-1\nc,w,7,8\n")
    table = read(path, transpose=True, na=("off", "b=-1"), exclude=("c",))
    assert table.columns == ("a", "b", "b_2")
    assert_array_equal(table.values, [[1, np.nan, 5], [np.nan, 4, -1]])
    assert 'column "about" makes no row' in caplog.text


def test_anndata_swaps_its_names(tmp_path):
    annotated(X, SAMPLES).write_h5ad(tmp_path / "a.h5ad")
    table = read(tmp_path / "a.h5ad", transpose=True, carry=True)
    assert (table.columns[-1], table.carried()[-1]) == ("cell299", ("s3",))


def test_more_variables_are_not_more_rows(save):
    position = read(save(text(lines(X[:200]))), transpose=True).position
    with pytest.raises(SourceError, match="edited since"):
        read(save(text(lines(X))), transpose=True, position=position)


def test_tennessee_eastman(data):
    values = read(data / "tennessee-eastman/d00.dat.gz", transpose=True).values
    assert values.shape == (500, 52)
    largest = np.linalg.eigvalsh(np.corrcoef(values.T))[:-4:-1]
    assert_allclose(largest, [6.6074444, 3.9332363, 2.8093550], atol=1e-7)
