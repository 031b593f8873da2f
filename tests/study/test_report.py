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


@pytest.mark.parametrize("width", WIDTHS)
def test_in_a_browser(layouts, width):
    found = layouts[width]
    order = "verdict scores circuit training errors roc regions kernel times data repeat"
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
