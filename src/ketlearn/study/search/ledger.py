"""The finished fits of a comparison or a benchmark, kept on disk so that a later run can go on from them."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ketlearn.errors import KetlearnError
from ketlearn.study.search.executor import CRASHED, run_tasks

Record = dict[str, Any]

SCORED, FAILED = "ok", "failed"


class Ledger(dict[str, Record]):
    """Records by key. Given a path, each is appended to that file as one line of JSON."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = None if path is None else Path(path)
        self.length = 0  # in lines, when it was opened
        self.lines: dict[str, int] = {}  # where each record then stood
        if self.path is None:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(0)
                line = b"\n"
                for line in file:
                    self.length += 1
                    with contextlib.suppress(ValueError, KeyError, TypeError):  # cut short by a crash
                        record = json.loads(line)
                        self[record["key"]], self.lines[record["key"]] = record, self.length - 1
                if not line.endswith(b"\n"):
                    file.write(b"\n")
        except OSError as error:
            raise KetlearnError(f"Cannot keep results in {self.path.parent}: {error.strerror}.") from error

    def add(self, record: Record) -> None:
        self[record["key"]] = record
        if self.path is not None:
            with self.path.open("ab") as file:
                file.write(line_of(record))

    def complete(
        self,
        tasks: Mapping[str, Callable[[], Record]],
        progress: Callable[[int], None],
        *,
        labels: Callable[[str], Record] = lambda key: {},
        retry: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        """Run the tasks that have no record, or with `retry` no score. `progress` hears how many are left."""
        wanted = {
            k: task for k, task in tasks.items() if k not in self or (retry and self[k]["status"] != SCORED)
        }
        progress(left := len(wanted))
        with contextlib.closing(run_tasks(wanted, n_jobs)) as results:
            for key, record in results:
                self.add(labels(key) | (record or {"status": FAILED, "message": CRASHED}) | {"key": key})
                progress(left := left - 1)


def line_of(record: Record) -> bytes:
    """Fields whose names begin with an underscore are kept in memory alone."""
    lasting = {name: value for name, value in record.items() if not name.startswith("_")}
    return json.dumps(lasting, default=_plain).encode() + b"\n"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
