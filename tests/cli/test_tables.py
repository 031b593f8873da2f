"""A table gives the same data however it was saved, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketlearn import KetlearnError
from ketlearn.cli.tables import sources
from ketlearn.cli.tables.cells import number
from ketlearn.cli.tables.dataset import Choices, read_dataset
from ketlearn.cli.tables.options import Options
from ketlearn.study.data.preparation import preparation

rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "length": rng.normal(0, 5, 60).round(2),
        "mass": rng.integers(900, 5000, 60),
        "site": rng.choice(["north", "south", "Île"], 60),
        "kind": rng.choice(["ash", "oak"], 60),
    }
)
CLEAN.loc[[3, 40], "length"] = np.nan


def text(lineterminator="\n", **options):
    # From Python 3.13, csv refuses a line ending that holds the separator.
    return CLEAN.to_csv(**{"index": False, **options}, lineterminator="\n").replace("\n", lineterminator)


def with_line(place, line):
    lines = text().splitlines()
    return "\n".join([*lines[:place], line, *lines[place:]])


def read(tmp_path, content, target="kind", options=None, **choices):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(path, options or Options(), Choices(target, **choices))


def assert_is_clean(data):
    filled = CLEAN.length.fillna(CLEAN.length.median())
    sites = [CLEAN.site == site for site in ("north", "south", "Île")]
    found = preparation().fit_transform(data.X)
    assert np.array_equal(found, np.column_stack([CLEAN.mass, filled, *sites]))
    assert data.y.tolist() == CLEAN.kind.tolist()


SAVED = {
    "plain": text(),
    "byte-order mark and CRLF": "\ufeff" + text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "spaces": text(sep=" ", na_rep="?").replace(" ", "   "),
    "decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "thousands": CLEAN.assign(mass=CLEAN.mass.map("{:,}".format)).to_csv(index=False),
    "all quoted": text(quoting=1),
    "NA": text(na_rep="NA"),
    "spreadsheet error": text(na_rep="#DIV/0!"),
    "title": "Trees of the park\n\n" + text(),
    "padded title": "Trees of the park,,,\nExported,2024-01-01,,\n,,,\n" + text(),
    "group names": "size,,place,\n" + text(),
    "units": with_line(1, "m,kg,,"),
    "sep line": "sep=;\n" + text(sep=";"),
    "blank rows": with_line(9, "\n,,,\n  ") + "\n,,,\n\n",
    "trailing separator": text().replace("\n", ",\n"),
    "repeated header": with_line(30, "length,mass,site,kind"),
    "totals": text() + "Total,1,,\n",
    "pandas index": text(index=True),
    "R row names": text(index=True, index_label=False),
    "identifier": CLEAN.assign(TreeID=rng.permutation(60) * 7, tag=[f"t{k}" for k in range(60)]).to_csv(
        index=False
    ),
    "dates": CLEAN.assign(day=rng.choice(["2024-01-02", "2024-03-04"], 60)).to_csv(index=False),
    "reordered": text(columns=CLEAN.columns[::-1]),
    "capitals": text(header=["Length ", "MASS", "Site", "KIND"]),
    "spellings": text().replace("north", " North", 1).replace("Î", "I\u0302", 1).replace("oak", "OAK", 1),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_text(tmp_path, way):
    assert_is_clean(read(tmp_path, SAVED[way]))


@pytest.mark.parametrize("target", ["3", "-1", "last"])
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"lineterminator": ",\n"}])
def test_no_header_and_target_by_position(tmp_path, target, options):
    assert_is_clean(read(tmp_path, text(header=False, **options), target))


def test_typed_formats(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["trees"]}).to_excel(book, sheet_name="notes", index=False)
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Trees of the park"
    CLEAN.astype({"site": "category"}).set_axis(rng.permutation(60)).to_parquet(tmp_path / "t.parquet")
    np.savez(
        tmp_path / "t.npz",
        X=CLEAN[["length", "mass"]],
        site=CLEAN.site.to_numpy(str),
        y=CLEAN.kind.to_numpy(str),
    )
    for name, target in ("t.xlsx", "kind"), ("t.parquet", "kind"), ("t.npz", None):
        assert_is_clean(read_dataset(tmp_path / name, Options(), Choices(target)))


def test_blocks_join_up(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_block_rows", lambda width: 7)
    assert_is_clean(read(tmp_path, text()))


def test_encoding_is_named_not_guessed(tmp_path):
    for encoding in "cp1252", "utf-16":
        with pytest.raises(KetlearnError, match="--encoding"):
            read(tmp_path, text().encode(encoding))
        assert_is_clean(read(tmp_path, text().encode(encoding), options=Options(encoding=encoding)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("length,kind\n", "no rows"),
        (bytes(range(256)) * 9, "binary"),
        (with_line(5, "1,2,north"), "line 6 has 3 fields, not 4"),
        (with_line(5, "1,2,north,ash,7"), "line 6 has 5 fields, not 4"),
        (with_line(5, '1,2,north,"ash'), "line 6: a quotation mark"),
        (with_line(5, "about 1,2,north,ash"), "line 6, column 'length': 'about 1' is not a number"),
        (with_line(5, "inf,2,north,ash"), "line 6, column 'length': 'inf' is infinite"),
        (with_line(5, "1,2,north,elm"), "'elm' has only one row"),
        (text().replace("kind", "sort"), "no column 'kind'. It has length, mass, site, sort"),
        (text().replace("oak", "ash"), "single value"),
        (CLEAN.assign(mass=CLEAN.mass.map("{} g".format)).to_csv(index=False), "with a unit"),
        (CLEAN.assign(length=1, mass=CLEAN.mass.map("{:,}".format)).to_csv(index=False), "--decimal"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_bad_tables_name_the_cause(tmp_path, content, cause):
    with pytest.raises(KetlearnError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".npz", ".xls"])
def test_damaged_typed_files(tmp_path, suffix):
    (path := tmp_path / f"t{suffix}").write_text("not what the name says")
    with pytest.raises(KetlearnError, match=f"t{suffix}"):
        read_dataset(path, Options(), Choices("kind"))


def test_task_is_inferred_and_can_be_overridden(tmp_path):
    assert read(tmp_path, text(), "mass").task == "regression"
    grades = CLEAN.assign(kind=np.arange(60) % 4 * 1.0).to_csv(index=False)
    assert read(tmp_path, grades).y[:3].tolist() == [0, 1, 2]
    assert read(tmp_path, grades).task == "classification"
    assert read(tmp_path, grades, task="regression").task == "regression"


def test_what_was_dropped_is_said_and_can_be_kept(tmp_path):
    data = read(tmp_path, SAVED["identifier"], drop=["SITE"])
    assert set(data.dropped) == {"TreeID", "tag", "site"}
    assert "TreeID (an identifier)" in data.notes[-1]
    assert "TreeID" in read(tmp_path, SAVED["identifier"], keep=["treeid"]).X


def test_a_table_of_words_alone(tmp_path):
    words = CLEAN[["site", "kind"]]
    for header, target in (True, "-1"), (False, "1"):
        assert len(read(tmp_path, words.to_csv(index=False, header=header), target).y) == 60


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\u202f234,5", ",", 1234.5),
        ("\u22121,5E-2", ",", -0.015),
        ("(12.5)", ".", -12.5),
        ("-$3", ".", -3),
        ("50 %", ".", 0.5),
        ("0.123", ",", None),
        ("1_2", ".", None),
        ("2024-01", ".", None),
    ],
)
def test_numbers(cell, decimal, value):
    assert number(cell, decimal) == value


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*'12.,,,;\t \n\n\n"-a#', "kind", "NA", "\r", "Total"]), max_size=60))
def test_any_text_gives_data_or_our_own_error(tmp_path, pieces):
    try:
        data = read(tmp_path, "".join(pieces), "-1")
    except KetlearnError:
        return
    assert len(data.X) == len(data.y) > 1


@pytest.mark.parametrize(
    ("name", "target", "shape", "classes"),
    [
        ("penguins.csv", "Species", (344, 7), 3),
        ("penguins-raw.csv", "species", (344, 10), 3),
        ("winequality-red.csv", "quality", (1599, 11), 6),
        ("data_banknote_authentication.txt", "-1", (1372, 4), 2),
        ("processed.cleveland.data", "13", (303, 13), 5),
    ],
)
def test_public_tables(shared, name, target, shape, classes):
    data = read_dataset(shared / "data" / "csv" / name, Options(), Choices(target))
    assert (data.X.shape, len(set(data.y))) == (shape, classes)


INDEXES = {
    "numbers": pd.Index(rng.permutation(60) * 7, name="tag"),
    "fractions": pd.Index(rng.normal(size=60), name="tag"),
    "repeating text": pd.Index(list("abc") * 20, name="tag"),
    "a count": pd.RangeIndex(100, 220, 2, name="tag"),
    "levels": pd.MultiIndex.from_product([range(3), range(2), range(10)], names=["tag", None, "plot"]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_a_pandas_index_in_parquet_is_an_identifier(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sources, "_block_rows", lambda width: 7)
    CLEAN.set_axis(INDEXES[kind]).to_parquet(path := tmp_path / "t.parquet")
    data = read_dataset(path, Options(), Choices("-1"))
    assert_is_clean(data)
    assert data.layout == list(CLEAN) and data.dropped["tag"] == "an identifier"
    tags = INDEXES[kind].get_level_values("tag").tolist()
    assert read_dataset(path, Options(), Choices("kind", keep=["tag"])).X["tag"].tolist() == tags
    assert (
        read_dataset(path, Options(), Choices("tag", "regression" if kind == "fractions" else None)).target
        == "tag"
    )


def first_columns():
    rng = np.random.default_rng(1)
    sizes, serial = rng.lognormal(13, 1, 300).round(), 1_000_000 + np.cumsum(rng.integers(0, 900, 300))
    batches = rng.integers(10**6, 10**7, 60).repeat(5) + rng.integers(0, 40, 300)
    return {
        "serial numbers, with late ones": (np.where(np.arange(300) % 25, serial, serial - 5000), True),
        "shuffled batches": (rng.permutation(batches), True),
        "a shuffled count": (rng.permutation(300), True),
        "a count that starts again": (np.arange(300) % 70, True),
        "populations": (sizes, False),
        "sorted populations": (np.sort(sizes), False),
        "salaries": (rng.normal(150_000, 20_000, 300).round(), False),
        "prices": (sizes.round(-2), False),
        "ages": (np.sort(rng.integers(18, 90, 300)), False),
    }


@pytest.mark.parametrize("kind", first_columns())
def test_a_nameless_identifier_is_told_from_a_measurement(tmp_path, kind):
    values, is_identifier = first_columns()[kind]
    table = pd.DataFrame({0: values, 1: np.sin(np.arange(300)), 2: np.arange(300) % 2})
    assert bool(read(tmp_path, table.to_csv(index=False, header=False), "-1").dropped) == is_identifier


@pytest.mark.parametrize(
    ("name", "dropped"),
    [("breast-cancer-wisconsin.data", "0"), ("glass.data", "0"), ("german.csv", ""), ("housing.data", "")],
)
def test_real_tables_lose_only_their_identifiers(shared, name, dropped):
    assert list(read_dataset(shared / "data/tables" / name, Options(), Choices("-1")).dropped) == list(
        dropped
    )


def test_lists_are_complete_but_in_the_terminal(command):
    run = command("fit digits -m kernel --holdout 0 --json")
    numbers = next(note for note in run.json["reading"] if note.startswith("Numbers"))
    assert numbers == f"Numbers: {', '.join(run.json['features'])}." and ", 48 more, pixel_7_7." in run.err
