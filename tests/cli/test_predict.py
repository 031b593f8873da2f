"""`ketlearn predict`."""

import io
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ketlearn as kl
from ketlearn.cli.tables import sources

FIT = "fit trees.csv -t kind -m kernel --holdout 0 -o m.ketl"


@pytest.fixture
def model(command, trees):
    assert command(FIT).status == 0
    return kl.load("m.ketl")


def printed(run, exact=("probability_ash", "probability_oak")):
    assert run.status == 0, run.err
    return pd.read_csv(io.StringIO(run.out), converters=dict.fromkeys(exact, float))


def test_columns_are_matched_by_name_and_rows_keep_their_order(command, trees, model):
    rows = trees.sample(frac=1, random_state=0)
    saved = rows.assign(tag=range(80))[["site", "tag", "girth", "height"]].rename(columns=str.upper)
    saved.to_csv("new.csv", index=False, sep=";", decimal=",")
    found = printed(command("predict m.ketl new.csv --copy tag"))
    assert list(found) == ["TAG", "prediction", "probability_ash", "probability_oak"]
    assert found.TAG.tolist() == list(range(80))
    assert found.prediction.tolist() == model.predict(rows).tolist()
    assert np.array_equal(found.filter(like="probability"), model.predict_proba(rows))


@pytest.mark.parametrize("columns", [slice(None), slice(3)])
def test_a_file_without_a_header_is_matched_by_position(command, trees, model, columns):
    trees.iloc[:, columns].to_csv("new.csv", index=False, header=False)
    assert printed(command("predict m.ketl new.csv")).prediction.tolist() == model.predict(trees).tolist()


def test_one_row(command, trees, model):
    for header in True, False:
        trees[1:2].to_csv("new.csv", index=False, header=header)
        assert printed(command("predict m.ketl new.csv")).prediction.tolist() == ["oak"]


@pytest.mark.parametrize(
    ("suffix", "read"),
    [("tsv", pd.read_table), ("xlsx", pd.read_excel), ("parquet", pd.read_parquet), ("json", pd.read_json)],
)
def test_output_formats(command, trees, model, monkeypatch, suffix, read):
    monkeypatch.setattr(sources, "_block_rows", lambda width: 7)
    assert command(f"predict m.ketl trees.csv --json -o out.{suffix}").json["rows"] == 80
    assert np.allclose(read(f"out.{suffix}").filter(like="probability"), model.predict_proba(trees))


def test_a_new_category_is_handled_and_reported(command, trees, model):
    trees.assign(site=["east", "east", *trees.site[2:]]).to_csv("new.csv", index=False)
    run = command("predict m.ketl new.csv")
    assert printed(run).prediction[:2].tolist() == ["ash", "oak"]
    assert "'site' has a new category in 2 rows, such as 'east'" in run.err


def test_labels_stay_text_in_a_spreadsheet(command, trees):
    trees.replace({"oak": "=1+1", "ash": "@x"}).to_csv("trees.csv", index=False)
    command(FIT)
    assert set(printed(command("predict m.ketl trees.csv")).prediction) == {"'=1+1", "'@x"}
    command("predict m.ketl trees.csv -o out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert {(cell.value, cell.data_type) for cell in cells} == {("=1+1", "s"), ("@x", "s")}


def test_an_estimator_saved_from_python(command, trees):
    rows = trees[["height", "girth"]].dropna()
    for X, header in (rows, True), (rows.to_numpy(), False):
        kl.save(model := kl.KernelRegressor().fit(X, rows.height), "m.ketl")
        rows.to_csv("new.csv", index=False, header=header)
        assert np.array_equal(
            printed(command("predict m.ketl new.csv"), ["prediction"]).prediction, model.predict(X)
        )


def test_a_pipeline_of_ones_own_with_a_text_column(command, trees):
    columns = make_column_transformer((SimpleImputer(), ["height", "girth"]), (OneHotEncoder(), ["site"]))
    model = make_pipeline(columns, kl.KernelClassifier()).fit(trees.drop(columns="kind"), trees.kind)
    kl.save(model, "m.ketl")
    found = printed(command("predict m.ketl trees.csv")).filter(like="probability")
    assert np.array_equal(found, model.predict_proba(trees))


def test_shots_move_the_probabilities_a_little(command, trees, model):
    found = printed(command("predict m.ketl trees.csv --shots 10000")).probability_oak
    assert 0 < np.abs(found - model.predict_proba(trees)[:, 1]).max() < 0.1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("m.ketl narrow.csv -o out.csv", "no column 'girth'"),
        ("m.ketl late.csv -o out.csv", "line 82, column 'height': 'tall' is not a number"),
        ("cut.ketl trees.csv -o out.csv", "truncated"),
        ("trees.csv m.ketl -o out.csv", "not a ketlearn model"),
        ("absent.ketl trees.csv -o out.csv", "absent.ketl: No such file"),
        ("unfitted.ketl trees.csv -o out.csv", "not a fitted model"),
        ("m.ketl trees.csv -o ./trees.csv", "also an input"),
        ("m.ketl trees.csv -o m.ketl", "also an input"),
    ],
)
def test_bad_input_gives_one_line_and_harms_nothing(command, trees, model, monkeypatch, words, cause):
    monkeypatch.setattr(sources, "_block_rows", lambda width: 30)
    trees.drop(columns="girth").to_csv("narrow.csv", index=False)
    Path("late.csv").write_text(trees.to_csv(index=False) + "tall,300,north,oak\n")
    Path("cut.ketl").write_bytes(Path("m.ketl").read_bytes()[:-40])
    Path("out.csv").write_text("old")
    kl.save(kl.KernelClassifier(), "unfitted.ketl")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert command(f"predict {words}").refuses(cause)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_memory_does_not_grow_with_the_rows(command, trees, model, monkeypatch):
    monkeypatch.setattr(sources, "_block_rows", lambda width: 500)
    peaks = []
    for copies in 1, 25, 150:
        pd.concat([trees] * copies).to_csv("long.csv", index=False)
        tracemalloc.start()
        assert command("predict m.ketl long.csv -o out.csv --json").json["rows"] == 80 * copies
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


# The sheet goes to a temporary file, and then into the workbook. Either may be the one that runs out of room.
FULL_DISK = """
import gc, resource, signal, sys
from ketlearn.cli import main

main("predict m.ketl 1.csv -o whole.xlsx".split())
print("ready", file=sys.stderr)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for rows, room in (1, 100), (1, 2000), (800, 2000), (800, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    assert main(f"predict m.ketl {rows}.csv -o out.xlsx".split()) == 1
    gc.collect()
"""


def test_a_workbook_on_a_full_disk_fails_in_one_line(trees, model):
    pytest.importorskip("resource")
    for rows in 1, 800:
        trees.sample(rows, replace=True, random_state=0).to_csv(f"{rows}.csv", index=False)
    run = subprocess.run([sys.executable, "-Bc", FULL_DISK], capture_output=True, text=True)
    assert run.stderr.partition("ready\n")[2] == "error: out.xlsx: File too large.\n" * 4
    assert run.returncode == 0 and not Path("out.xlsx").exists()


def test_a_pandas_index_can_be_copied_and_takes_no_position(command, trees):
    trees.to_csv("bare.csv", index=False, header=False)
    trees.set_axis(pd.Index(np.arange(80) ** 2, name="tag")).to_parquet("trees.parquet")
    assert command("fit bare.csv -t -1 -m kernel --holdout 0 -o bare.ketl").status == 0
    rows = command("predict bare.ketl trees.parquet --copy tag --json").json
    assert [row.pop("tag") for row in rows] == [k**2 for k in range(80)]
    assert rows == command("predict bare.ketl bare.csv --json").json
