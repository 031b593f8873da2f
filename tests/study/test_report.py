"""The report, as a browser lays it out."""

import base64
import html
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import ketlearn as kl
from ketlearn.study.report.figures import leaders
from ketlearn.study.report.importance import column_parts, importances, patch_importances

MARKUP = '<img src=x id="injected">'
LABELS = np.array([MARKUP, r"$\broken{$ & co", "w" * 150])
WIDTHS = (1280, 360)

# The page allows no script of its own, so it is measured from outside, in a frame of each width.
MEASURE = """<script>onload = () => {
  const found = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    spill: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    sections: [...page.querySelectorAll("section")].map(section => section.id),
    verdictTop: page.querySelector("#verdict").getBoundingClientRect().top,
    images: [...page.images].map(image => image.naturalWidth),
    figures: [...page.querySelectorAll("figure img")].map(image => image.width),
    tracks: [...page.querySelectorAll(".track")].map(track => track.offsetWidth),
    injected: page.querySelectorAll("#injected").length,
    text: page.body.innerText,
  }));
  document.body.textContent = JSON.stringify(found);
}</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    rng, codes = np.random.default_rng(0), np.arange(60) % 3
    table = pd.DataFrame(
        {MARKUP: rng.normal(codes), "$x_$": rng.normal(-codes), "site": rng.choice(["a", "b"], 60)}
    )
    models = {"variational": kl.VariationalClassifier(max_iter=3), MARKUP: "kernel"}
    result = kl.compare(table, LABELS[codes], models, baselines="linear", cv=3, budget=1, ablate=False)
    path = tmp_path_factory.mktemp("report") / "report.html"
    result.report(path, title=MARKUP, command=f"ketlearn compare {'long' * 60}.csv", reading=[MARKUP])
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def layouts(page, tmp_path_factory):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("no Chromium or Chrome is installed")
    folder = tmp_path_factory.mktemp("browser")
    frames = (
        f'<iframe width="{width}" height="800" srcdoc="{html.escape(page)}"></iframe>' for width in WIDTHS
    )
    (folder / "frames.html").write_text(f'<meta charset="utf-8">{MEASURE}{"".join(frames)}', encoding="utf-8")
    flags = "--headless --no-sandbox --disable-dev-shm-usage --disable-background-networking --dump-dom"
    command = [browser, *flags.split(), f"--user-data-dir={folder}", (folder / "frames.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return dict(
        zip(WIDTHS, json.loads(html.unescape(re.search("<body>(.*)</body>", shown, re.S)[1])), strict=True)
    )


def test_the_page_needs_no_other_file(page):
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) >= 12
    for source in sources:
        image = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(image).tag.endswith("svg")
    assert MARKUP not in page
    assert "Seed 0; Python 3" in page


def test_a_model_without_entanglement_is_not_shown_as_the_best_quantum_one():
    X = np.random.default_rng(0).normal(size=(80, 2))
    blind = kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.zz(2), bandwidth=50))
    options = {"baselines": "linear", "cv": 2, "budget": 1, "ablate": False}
    result = kl.compare(X, X[:, 0] > 0, {"product": "kernel", "blind": blind}, **options)
    assert result.table.score["product"] > result.table.score["blind"]
    assert leaders(result)[0] == ("blind", "The best quantum model, blind")
    alone = kl.compare(X, X[:, 0] > 0, "kernel", **options)
    assert leaders(alone)[0] == ("kernel", "The best unentangled model, kernel")


@pytest.mark.parametrize("width", WIDTHS)
def test_in_a_browser(layouts, width):
    found = layouts[width]
    order = "verdict scores classes features circuit training errors roc regions kernel times data repeat"
    assert found["sections"] == order.split()
    assert found["verdictTop"] < 150
    assert found["spill"] == 0
    assert min(found["images"]) > 0
    assert min(found["figures"]) >= 270
    assert min(found["tracks"]) >= 200
    assert not found["injected"]
    assert MARKUP in found["text"]


def test_a_regression_report(tmp_path):
    rows = np.random.default_rng(0).normal(size=(40, 1))
    kl.compare(rows, np.sin(rows[:, 0]), "kernel", baselines="svm", budget=1).report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "R²" in page
    assert "predictions for held-out rows" in page
    assert "ROC" not in page


def quickly(X, y, **options):
    return kl.compare(X, y, "kernel", baselines="linear", cv=2, budget=1, **options)


def test_a_caution_comes_first_and_lists_are_whole(tmp_path):
    codes = np.arange(260) % 26
    labels = np.array([f"letter {k}" for k in range(26)])[codes]
    table = pd.DataFrame({"copy": labels, "noise": np.sin(np.arange(260))})
    quickly(table, labels).report(tmp_path / "r.html")
    page = html.unescape((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert page.index("The column 'copy'") < page.index('id="verdict"')
    assert all(f'<th scope="row">{label}</th>' in page for label in labels)
    assert page.index('<th scope="row">copy<') < page.index('<th scope="row">noise<')
    assert "no entanglement: counts as classical" in page


def test_errors_in_any_unit_with_too_few_groups(tmp_path):
    rows = np.random.default_rng(0).normal(size=(60, 2))
    result = quickly(rows, 1e6 * np.sin(rows[:, 0]), metric="rmse", groups=np.arange(60) % 4)
    result.report(tmp_path / "r.html")
    page = re.sub(r'src="[^"]*"', "", (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert "lower is better" in page and "unknown" in page and not re.search(r"\b(nan|inf)\b", page)
    places = list(map(int, re.findall(r'<b style="left: (\d+)%', page)))
    assert places == sorted(places) and places[0] < 10 and places[-1] > 90


def test_importance_is_the_closed_form_for_a_linear_target():
    """Shuffling x in y = a x + ... lowers R² by 2 a² var(x) / var(y). A text column counts as one."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(800, 3)), columns=["a", "b", "noise"])
    table["side"] = rng.choice(["left", "right"], 800)
    terms = table.assign(a=2 * table.a, side=2 * (table.side == "left"), noise=0)
    result = quickly(table, terms.sum(axis=1))
    lost, held = importances(result, "linear", column_parts(result)), terms.iloc[result.splits[0][1]]
    assert np.allclose(lost[held.columns], 2 * held.var() / held.sum(axis=1).var(), rtol=0.05, atol=1e-6)


def test_a_wide_table_has_bounded_parts_that_cover_it():
    rows = np.random.default_rng(0).normal(size=(200, 90))
    parts = column_parts(quickly(rows, rows[:, 77] + rows[:, 5] > 0))
    assert len(parts) == 40 and set(list(parts)[:2]) == {"5", "77"}
    assert sorted(int(name) for names in parts.values() for name in names) == list(range(90))


def test_the_patch_that_matters_is_found_in_its_place():
    rng = np.random.default_rng(0)
    pictures, y = rng.normal(size=(80, 6, 12)), np.arange(80) % 2
    pictures[:, 1, 8:10] += 5 * y[:, None]
    names = [f"grey {row}:{column}" for row in range(6) for column in range(12)]
    lost = patch_importances(quickly(pd.DataFrame(pictures.reshape(80, -1), columns=names), y), "linear")
    assert np.argwhere(lost > 0.2).tolist() == [[1, 8], [1, 9]]
