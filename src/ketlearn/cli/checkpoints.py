"""Where `fit` and `compare` keep unfinished work, and when they go on from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd

from ketlearn.circuit.circuit import Circuit
from ketlearn.cli.tables.dataset import Dataset
from ketlearn.cli.terminal import say
from ketlearn.errors import KetlearnError
from ketlearn.store.checkpoints import Checkpoint
from ketlearn.store.codec import encode

# Part of a job's digest. It is no release number: a checkpoint must go on under later releases.
JOB_REVISION = "0.1.0"
# These change where results go or how fast they come, not what they are; the data count by their content.
NOT_PART_OF_A_JOB = {
    *("context", "data", "test", "circuit", "output", "report", "json", "quiet", "jobs", "cluster"),
    *("resume", "checkpoint", "checkpoint_every", "robustness"),
}
# Options that 0.1.0 lacked count only when they are given, so that its jobs keep their digests.
COUNTED_IF_GIVEN = {"time", "no_time", "side"}


def checkpoint_path(arguments: SimpleNamespace) -> Path | None:
    beside = getattr(arguments, "output", None) or arguments.report
    return arguments.checkpoint or (beside and Path(f"{beside}.checkpoint"))


@contextmanager
def checkpoint_for(
    arguments: SimpleNamespace, data: Dataset, circuit: Circuit | None
) -> Iterator[Checkpoint | None]:
    """The job's checkpoint, which is removed once the block has finished."""
    if (path := checkpoint_path(arguments)) is None:
        yield None
        return
    settings = {
        name: repr(value)
        for name, value in vars(arguments).items()
        if name not in NOT_PART_OF_A_JOB and (name not in COUNTED_IF_GIVEN or value)
    }
    if arguments.time:
        settings["times"] = joblib.hash(data.times)
    matrices: list[np.ndarray] = []
    rows = pd.util.hash_pandas_object(data.X).to_numpy(), repr(data.y.tolist()), data.groups, data.test
    job = joblib.hash([JOB_REVISION, repr(settings), repr(encode(circuit, matrices)), matrices, rows])
    checkpoint = Checkpoint(path, job, getattr(arguments, "checkpoint_every", 0))
    if checkpoint.foreign and arguments.resume:
        raise KetlearnError(
            f"The checkpoint {path} was made with other data or settings. "
            "Repeat the first command, or leave out --resume to start again."
        )
    # The same job goes on even without --resume: it ends the same, and a forgotten flag loses nothing.
    if checkpoint.state is not None:
        say(f"Resuming from {path}.", aside=True)
    elif checkpoint.foreign:
        say(f"Starting afresh: {path} was made with other data or settings.", aside=True)
    elif arguments.resume:
        say(f"There is no {path}; starting afresh.", aside=True)
    try:
        yield checkpoint
    except KeyboardInterrupt:
        if path.exists():
            say(f"Stopped. Add --resume to the same command to go on from {path}.", aside=True)
        raise
    checkpoint.discard()
