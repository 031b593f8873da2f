"""The command on a stream that is not Unicode, as a pipe is on Windows."""

import io
import sys

import pytest

from ketlearn.cli import main


@pytest.mark.parametrize(("encoding", "metric", "sign"), [("ascii", "R^2", "+/-"), ("cp1252", "R²", "±")])
def test_what_a_stream_lacks_is_spelled_out(encoding, metric, sign, trees, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(out := io.BytesIO(), encoding))
    trees.rename(columns={"site": "地"}).to_csv("trees.csv", index=False)
    assert main(["fit", "trees.csv", "-t", "height", "-m", "kernel"]) == 0
    assert main(["benchmark", "iris", "-m", "svc", "--cv", "2", "--seeds", "1", "-j", "1"]) == 0
    text = out.getvalue().decode(encoding)
    assert r"\u5730" in text and f" {sign} " in text
    head, first = text[text.index("\n  model ") :].splitlines()[1:3]
    assert f"held-out {metric} " in head and first[head.index("95%") - 2 :].startswith(("  0", "  -"))
