"""A slip of the pen is mended, but spellings that are each in regular use stay apart."""

import io

import numpy as np
import pandas as pd
import pytest

import ketlearn as kl
from ketlearn.cli.tables.dataset import Choices, read_dataset
from ketlearn.cli.tables.options import Options
from ketlearn.study.data.preparation import preparation


@pytest.mark.parametrize(
    ("counts", "categories"),
    [
        ({"male": 40, "Male": 1, "MALE": 2, "female": 40}, 2),
        ({"male": 9000, "Male": 30, "female": 40}, 2),
        ({"male": 40, " male ": 40, "female": 40}, 2),
        ({"hid": 5, "hId": 5}, 2),
        ({"mW": 500, "MW": 12}, 2),
        ({"AA": 810, "Aa": 180, "aa": 4}, 3),
        ({"m2": 30, "m²": 30, "St": 30, "St.": 30}, 4),
    ],
)
def test_labels_and_features_follow_one_rule(tmp_path, counts, categories):
    words = np.repeat(list(counts), list(counts.values()))
    table = pd.DataFrame({"word": words, "label": words})
    table.to_csv(tmp_path / "t.csv", index=False)
    data = read_dataset(tmp_path / "t.csv", Options(header=True), Choices("label"))
    assert len(set(data.y)) == preparation().fit_transform(data.X).shape[1] == categories


def test_a_saved_model_keeps_them_apart(command, tmp_path):
    table = pd.DataFrame({"sound": ["hid", "hId", "hod"] * 20, "size": np.sin(np.arange(60))})
    table.assign(label=["ab", "aB", "c"] * 20).to_csv(tmp_path / "t.csv", index=False)
    assert "regular use: hId, hid" in command("fit t.csv -t label -m kernel -o m.ketl").out
    (tmp_path / "new.csv").write_text("sound,size\nhId,0\n hid,0\nHOD,0\nHID,0\n")
    run = command("predict m.ketl new.csv")
    assert pd.read_csv(io.StringIO(run.out)).prediction[:3].tolist() == ["aB", "ab", "c"]
    assert "new category in 1 row, such as 'HID'" in run.err
    assert command("robustness m.ketl t.csv --shots 9999 --noise 0 --repeats 1 --json").json["exact"] == 1


def test_a_model_stored_without_the_rule_still_merges(tmp_path):
    steps = preparation().fit(pd.DataFrame({"sound": ["hid", "hod"]}))
    del steps[0].apart_
    kl.save(steps, tmp_path / "m.ketl")
    assert kl.load(tmp_path / "m.ketl").transform(pd.DataFrame({"sound": ["hId"]})).tolist() == [[1, 0]]


def test_a_test_file_takes_the_training_files_spelling(tmp_path):
    table = pd.DataFrame({"size": np.sin(np.arange(40)), "pay": ["low", "high"] * 20})
    table.to_csv(tmp_path / "a.csv", index=False)
    pd.concat([table, table]).replace({"low": "low.", "high": "High."}).to_csv(
        tmp_path / "b.csv", index=False
    )
    assert set(read_dataset(tmp_path / "a.csv", Options(), Choices("pay"), tmp_path / "b.csv").y) == {
        "low",
        "high",
    }


def test_the_vowels_are_eleven(shared):
    assert len(set(read_dataset(shared / "data/tables/Vowel.csv", Options(), Choices("Class")).y)) == 11
