"""Unfinished work, kept in a model file so that it can go on after a kill."""

import os
import time
from pathlib import Path
from typing import Any

from ketlearn.errors import KetlearnError
from ketlearn.store.files import load, save


class Checkpoint:
    """The state of one job. `job` is a digest of its data and settings, which a resumed run must match."""

    def __init__(self, path: str | os.PathLike[str], job: str, interval: float, resume: bool = True) -> None:
        self.resume = resume
        self.path, self.job, self.interval = Path(path), job, interval
        self._written = time.monotonic()

    def read(self) -> Any:
        """The state last kept, or None if there is none or the job starts afresh."""
        if not (self.resume and self.path.exists()):
            return None
        kept = load(self.path)
        if not isinstance(kept, dict) or set(kept) != {"job", "state"}:
            raise KetlearnError(f"{self.path} is not a checkpoint.")
        if kept["job"] != self.job:
            raise KetlearnError(
                f"The checkpoint {self.path} was made with other data or settings. "
                "Repeat the first command, or leave out --resume to start again."
            )
        return kept["state"]

    def offer(self, state: Any) -> None:
        """Keep this state if the interval has passed."""
        if time.monotonic() - self._written >= self.interval:
            save({"job": self.job, "state": state}, self.path)
            self._written = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
