"""Unfinished work, kept in a model file so that it can go on after a kill."""

import os
import time
from pathlib import Path
from typing import Any

from ketlearn.store.files import load, save


class Checkpoint:
    """The state of one job, kept every `interval` seconds. `job` is a digest of its data and settings."""

    def __init__(self, path: str | os.PathLike[str], job: str, interval: float) -> None:
        self.path, self.job, self.interval = Path(path), job, interval
        self.state: Any = load(path)["state"] if self.path.exists() else None
        self._written = time.monotonic()

    def offer(self, state: Any) -> None:
        """Keep this state if the interval has passed."""
        if time.monotonic() - self._written >= self.interval:
            save({"job": self.job, "state": state}, self.path)
            self._written = time.monotonic()
