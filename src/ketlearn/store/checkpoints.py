"""Unfinished work, kept in a model file so that it can go on after a kill."""

import os
import time
from pathlib import Path
from typing import Any

from ketlearn.errors import KetlearnError
from ketlearn.store.files import load, save


class Checkpoint:
    """The state of one job. `job` is a digest of its data and settings.

    `state` is what the file holds for this job, or None; `foreign` is whether it holds another job's. A file
    that is no checkpoint is refused, since it would be written over.
    """

    def __init__(self, path: str | os.PathLike[str], job: str, interval: float) -> None:
        self.path, self.job, self.interval = Path(path), job, interval
        self._written = time.monotonic()
        try:
            kept = load(path) if self.path.exists() else {"job": job, "state": None}
        except KetlearnError:
            kept = None
        if not isinstance(kept, dict) or set(kept) != {"job", "state"}:
            raise KetlearnError(f"{path} is not a checkpoint. Remove it, or name another with --checkpoint.")
        self.foreign = kept["job"] != job
        self.state: Any = None if self.foreign else kept["state"]

    def offer(self, state: Any) -> None:
        """Keep this state if the interval has passed."""
        if time.monotonic() - self._written >= self.interval:
            save({"job": self.job, "state": state}, self.path)
            self._written = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
