"""Which tables are in time order, and what each row's time is."""

import numpy as np
import pandas as pd
import pytest

from ketlearn import KetlearnError
from ketlearn.cli.tables.dataset import Choices, read_dataset
from ketlearn.cli.tables.options import Options

ROWS = 60
rng = np.random.default_rng(0)
PLAIN = pd.DataFrame({"rain": rng.normal(size=ROWS).round(3), "yield": rng.normal(size=ROWS).round(3)})
DAYS = pd.date_range("1968-11-20", periods=ROWS, freq="5D")
MONTHS = pd.date_range("1966-01-01", periods=ROWS, freq="MS")
HOURS = pd.date_range("2021-10-30", periods=ROWS, freq="97min")
QUARTERS = pd.period_range("1990Q1", periods=ROWS, freq="Q")
SHUFFLE = rng.permutation(ROWS)

DAY_FORMATS = (
    "%Y-%m-%d|%Y/%m/%d|%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%m/%d/%y|%d-%b-%y|%d%b%Y|%B %d, %Y|%a, %d %b %Y|%Y%m%d"
)
MONTH_FORMATS = "%Y-%m|%m/%Y|%b %Y|%B %Y|%b-%y|%Y %b|%YM%m|%Y%m|%d/%m/%Y"
HOUR_FORMATS = "%Y-%m-%dT%H:%M:%SZ|%m/%d/%Y %I:%M %p|%d.%m.%Y %H:%M:%S|%a %b %d %H:%M:%S %Y|%Y%m%d %H:%M"
WRITTEN = {
    **{f"day {f}": DAYS.strftime(f) for f in DAY_FORMATS.split("|")},
    **{f"month {f}": MONTHS.strftime(f) for f in MONTH_FORMATS.split("|")},
    **{f"hour {f}": HOURS.strftime(f) for f in HOUR_FORMATS.split("|")},
    **{f: QUARTERS.strftime(f) for f in ("%YQ%q", "%Y-Q%q", "Q%q %Y")},
    "weeks": MONTHS.strftime("%G-W%V"),
    "summer time": HOURS.tz_localize("UTC").tz_convert("Europe/Paris").astype(str),
    "time of day": pd.date_range("2020-01-01 09:00", periods=ROWS, freq="7min").strftime("%I:%M %p"),
    "years": np.arange(1950, 1950 + ROWS),
}


def read(tmp_path, table, time=True, **choices):
    table.to_csv(tmp_path / "t.csv", index=False)
    return read_dataset(tmp_path / "t.csv", Options(), Choices("yield", time=time, **choices))


@pytest.mark.parametrize("form", WRITTEN)
def test_dates_order_the_rows_however_they_are_written(tmp_path, form):
    table = PLAIN.assign(when=WRITTEN[form])
    data = read(tmp_path, table)
    assert (np.diff(data.times) > 0).all() and "order of when" in data.notes[-1]
    assert (np.diff(read(tmp_path, table[::-1]).times) < 0).all()
    assert read(tmp_path, table.iloc[SHUFFLE]).times is None
    named = read(tmp_path, table.iloc[SHUFFLE], time="when")
    assert np.array_equal(named.times.argsort(), SHUFFLE.argsort())


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "index", "periods"])
def test_real_date_cells_order_the_rows(tmp_path, kind):
    path = tmp_path / ("t.xlsx" if kind == "xlsx" else "t.parquet")
    if kind == "xlsx":
        PLAIN.assign(when=DAYS).to_excel(path, index=False)
    else:
        pytest.importorskip("pyarrow")
        indexed = PLAIN.set_axis(DAYS if kind == "index" else QUARTERS)
        (PLAIN.assign(when=DAYS) if kind == "parquet" else indexed).to_parquet(path)
    data = read_dataset(path, Options(), Choices("yield", time=True))
    assert (np.diff(data.times) > 0).all() and list(data.X) == ["rain"]


def test_periods_in_numbers(tmp_path):
    steps = np.arange(ROWS) // 12
    for name in "Year", "model_year", "period", "Time (s)", "week_no", "saleDate":
        assert np.array_equal(read(tmp_path, PLAIN.assign(**{name: steps})).times, steps)
    for name in "dose", "reaction time", "hours per week", "trips per year", "years":
        assert read(tmp_path, PLAIN.assign(**{name: steps})).times is None
    for month in MONTHS.month, MONTHS.strftime("%b"):
        assert (np.diff(read(tmp_path, PLAIN.assign(year=MONTHS.year, month=month)).times) > 0).all()
    assert read(tmp_path, PLAIN.assign(year=2007 + np.arange(ROWS) % 20 // 7)).times is None


def test_a_gap_a_remark_or_a_late_entry_does_not_hide_the_order(tmp_path):
    when = list(DAYS.strftime("%d/%m/%Y"))
    when[7], when[20], when[30], when[34] = "", "unknown", when[34], when[30]
    times = read(tmp_path, PLAIN.assign(when=when), drop=["when"]).times
    assert times[7] == times[6] and times[20] == times[19] and times[30] > times[33] > times[34]


def test_any_sortable_column_can_be_named(tmp_path):
    for wave in SHUFFLE * 0.5, [f"week {k}" for k in SHUFFLE]:
        assert np.array_equal(
            read(tmp_path, PLAIN.assign(wave=wave), "wave").times.argsort(), SHUFFLE.argsort()
        )


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ([f"{k % 12 + 1}/{k // 12 + 1}/2020" for k in SHUFFLE], "which part is the day"),
        (np.where(np.arange(ROWS) == 3, np.nan, SHUFFLE), "missing, or is no date, in line 5"),
        (1, "has 1 value"),
    ],
)
def test_a_named_time_that_orders_nothing_is_refused(tmp_path, when, cause):
    with pytest.raises(KetlearnError, match=cause):
        read(tmp_path, PLAIN.assign(when=when), "when")


def test_the_options(command, tmp_path):
    PLAIN.assign(when=DAYS, plot=np.arange(ROWS) % 10).to_csv(tmp_path / "t.csv", index=False)
    fit = "fit t.csv -t yield -m kernel --holdout 0"
    assert "--no-time" in command(fit).out
    for own in "--no-time", "--group plot":
        assert "Time:" not in command(f"{fit} {own}").out
    for own in "--no-time", "--group plot", "--test t.csv":
        assert command(f"{fit} --time when {own}").refuses("two ways to split")
    assert command(f"{fit} --time yield").refuses("both the target and the time")
    assert command(f"{fit} --drop rain --drop plot").refuses("To forecast, add columns")


@pytest.mark.parametrize(
    ("file", "target", "count"),
    [
        ("tables/economics.csv", "unemploy", 574),
        ("tables/Smarket.csv", "Direction", 5),
        ("tables/planets.csv", "orbital_period", 0),
        ("csv/penguins.csv", "species", 0),
        ("csv/penguins-raw.csv", "Species", 0),
    ],
)
def test_real_tables(shared, file, target, count):
    times = read_dataset(shared / "data" / file, Options(), Choices(target, time=True)).times
    assert (0 if times is None else len(set(times))) == count
