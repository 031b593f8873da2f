"""What the command says of real tables, and of work that an earlier run left."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ketlearn as kl
from ketlearn.study.search.ledger import Ledger

COMPARE = "compare trees.csv -t kind -m iqp-kernel --budget 1 --cv 2 -j 1 --checkpoint kept --json"


@pytest.fixture
def tables(shared):
    return shared / "data" / "tables"


@pytest.mark.parametrize(
    ("name", "target", "column"), [("titanic", "survived", "alive"), ("Smarket", "Direction", "Today")]
)
def test_a_leak_is_named_before_the_scores(command, tables, name, target, column):
    out = command(f"fit -m kernel -t {target}", tables / f"{name}.csv").out
    assert out.index(f"'{column}' alone nearly determines") < out.index("held-out accuracy")


def test_a_series_is_scored_on_later_rows(command, tables):
    later, shuffled = (
        command(f"fit -t unemploy --json {o}", tables / "economics.csv").json for o in ("", "--no-time")
    )
    assert later["score"] < 0.3 < 0.8 < shuffled["score"]


def test_the_saved_model_finds_a_rare_class(command, tables):
    table = pd.read_csv(tables / "mammography.csv", header=None)
    rare = table.index[table[6] != table[6].mode()[0]]
    table.drop(rare[22:]).to_csv("thin.csv", header=False, index=False)
    found = command("fit thin.csv -t -1 -o m.ketl --json").json
    assert found["metric"] == "balanced_accuracy"
    assert all(each[1]["recall"] > 0.5 for each in found["classes"].values())
    assert np.mean(kl.load("m.ketl").predict(table.loc[rare[22:], :5].to_numpy()) == table[6][rare[0]]) > 0.5


def test_too_few_groups_give_no_interval(command, tables):
    found = command("fit -t Class -m kernel --group V1 --json", tables / "Vowel.csv").json
    assert found["verdict"].startswith("There are too few groups")
    assert found["interval"] == [None, None]


def stop_after(monkeypatch, count):
    add, added = Ledger.add, []

    def counted(self, record):
        add(self, record)
        added.append(record["key"])
        if len(added) == count:
            raise KeyboardInterrupt

    monkeypatch.setattr(Ledger, "add", counted)
    return added


def test_another_job_does_not_write_over_a_checkpoint(command, trees, monkeypatch):
    whole, added = command(COMPARE).json, stop_after(monkeypatch, 5)
    assert command(COMPARE).status == 130
    assert command(COMPARE, "--seed", 1, "--resume").refuses("other data or settings")
    assert "waits as kept-" in command(COMPARE, "--seed", 1).err
    del added[5:]
    resumed = command(COMPARE, "--resume")
    assert len(added) == len(set(added)) == 2 * len(whole["models"])
    assert resumed.json["verdict"] == whole["verdict"]
    assert not list(Path().glob("kept*"))


def test_a_checkpoint_of_the_first_release_goes_on(command, monkeypatch):
    """Its zoo model's fits are kept. The baselines have changed, so theirs are made again."""
    Path("kept").write_bytes((Path(__file__).parent / "samples" / "compare-0.1.0.checkpoint").read_bytes())
    added = stop_after(monkeypatch, 0)
    run = command("compare iris -m iqp-kernel --budget 1 --cv 2 -j 1 --checkpoint kept --resume --json")
    assert "Resuming" in run.err
    assert "svm 0" in added
    assert "iqp-kernel 0" not in added
    assert {row["model"]: row["score"] for row in run.json["models"]}["iqp-kernel"] > 0.9
