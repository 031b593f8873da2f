import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from ketlearn.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refuses(self, cause):
        """Whether it failed with one line that names the cause."""
        errors = self.err[self.err.find("error: ") :].splitlines()
        assert self.status == 1 and len(errors) == 1 and cause in errors[0], self.err
        return True


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `ketlearn WORDS` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KETLEARN_TRACEBACK", raising=False)

    def run(words, *more):
        status = main([*words.split(), *map(str, more)])
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def trees(tmp_path):
    """A small table, also saved as trees.csv."""
    rng, oak = np.random.default_rng(0), np.arange(80) % 2
    table = pd.DataFrame(
        {
            "height": rng.normal(10 + 9 * oak, 2).round(2),
            "girth": rng.normal(300 + 90 * oak, 40).round(),
            "site": rng.choice(["north", "south"], 80),
            "kind": np.where(oak, "oak", "ash"),
        }
    )
    table.loc[5, "girth"] = np.nan
    table.to_csv(tmp_path / "trees.csv", index=False)
    return table
