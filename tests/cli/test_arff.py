"""Weka's format."""

import numpy as np
import pytest
from scipy.io import arff

from ketlearn import KetlearnError
from ketlearn.cli.tables.dataset import Choices, read_dataset
from ketlearn.cli.tables.options import Options

TREES = """% Some trees
@RELATION trees of the park
@attribute\t'tree\\'s height'\tinteger [0, 90] % metres
@attribute "soil type" { 'wet, 50%', 'dry', NA }
@attribute zone{1,2}
@attribute owner string
@attribute seen date "dd/MM/yyyy"
@attribute kind {0, 1}

@data
1.5, 'wet, 50%', 1, 'Île council', "01/02/2020", 0
?,dry,2,crown,02/02/2020,1 % felled
% a remark
{0 7, 1 NA, 3 crown, 4 03/02/2020}
4,?,?,?,?,1
"""


def read(tmp_path, text, target=None):
    (tmp_path / "t.arff").write_text(text, encoding="utf-8")
    return read_dataset(tmp_path / "t.arff", Options(), Choices(target, by_position=True))


@pytest.mark.parametrize("text", [TREES, "\ufeff" + TREES.replace("\n", "\r\n")])
def test_each_kind_of_attribute_and_row(tmp_path, text):
    data = read(tmp_path, text)
    assert np.array_equal(data.X.pop("tree's height"), [1.5, np.nan, 7, 4], equal_nan=True)
    assert data.X.fillna("").to_dict("list") == {
        "soil type": ["wet, 50%", "dry", "NA", ""],
        "zone": ["1", "2", "1", ""],
        "owner": ["Île council", "crown", "crown", ""],
    }
    assert data.y.tolist() == ["0", "1", "0", "1"] and data.dropped == {"seen": "dates"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("?,dry", "?,'9% damp'", "line 12.*9% damp not found"),
        ("?,dry", "tall,dry", "line 12.*numerical"),
        ("4,?,?,", "4,?,", "line 15"),
        ("owner string", "owner relational", "line 6.*type"),
        ("@data", "", "not valid ARFF"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, cause):
    with pytest.raises(KetlearnError, match=cause):
        read(tmp_path, TREES.replace(old, new))


@pytest.mark.parametrize("name", ["iris", "vote", "hypothyroid", "cpu.with.vendor"])
def test_wekas_samples_agree_with_scipy(shared, name):
    path = shared / "data" / "tables" / f"{name}.arff"
    data, (rows, _) = read_dataset(path, Options(), Choices()), arff.loadarff(path)
    for column, values in [
        *data.X.fillna(dict.fromkeys(data.X.select_dtypes(object), "?")).items(),
        (data.target, data.y),
    ]:
        expected = rows[column]
        np.testing.assert_array_equal(
            values, expected.astype(str) if expected.dtype.kind == "S" else expected
        )
