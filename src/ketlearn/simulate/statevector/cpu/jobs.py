"""The one entry point: take groups of rows, one row a lane, through a whole program and back."""

from typing import NamedTuple

import numpy as np

from ketlearn.runtime.inlining import by_reference
from ketlearn.runtime.jit import entry, inlined
from ketlearn.runtime.lanes import splat, store, take_number, width
from ketlearn.simulate.descent import Descent, take_step
from ketlearn.simulate.losses import score_row
from ketlearn.simulate.statevector.compile.program import (
    AMPLITUDES,
    CURRENT,
    EXPECTATIONS,
    ON_START,
    PER_ROW,
    READOUT,
    SHARED,
    STALE,
    START,
    UNCACHED,
    Program,
    Space,
)
from ketlearn.simulate.statevector.cpu.angles import evaluate, pull_back
from ketlearn.simulate.statevector.cpu.features import encode_features, pull_features
from ketlearn.simulate.statevector.cpu.readouts import (
    move_amplitudes,
    move_probabilities,
    read_expectations,
    weigh_expectations,
)
from ketlearn.simulate.statevector.cpu.stages import rescale, run_stage

NEXT_CHUNK, FAULTS = range(2)  # the counters that threads share
NO_LOSS = EVERY_STEP = -1


class Job(NamedTuple):
    """What to compute. An empty array stands for one that is not given, or not wanted.

    Arrays of amplitudes hold real and imaginary parts in turn.
    """

    inputs: np.ndarray
    weights: np.ndarray  # one row for all, or with `per_row` one for each
    per_row: bool
    starts: np.ndarray
    first_feature: int  # in place of `starts`, the columns of the inputs to normalise
    stop_feature: int
    outputs: np.ndarray  # zeros to fill or, going back without a loss, the cotangent
    kept: np.ndarray  # each group's last state: written going forwards, and used going back
    wrt: int
    by_inputs: np.ndarray
    by_row_weights: np.ndarray
    by_starts: np.ndarray
    order: np.ndarray  # the rows of the inputs and the objective to use
    loss: int
    targets: np.ndarray
    row_weights: np.ndarray
    head: np.ndarray
    descent: Descent  # for an epoch, whose weights and head are views of these parameters
    batch_losses: np.ndarray  # to fill; only an epoch has any


class Chunks(NamedTuple):
    """How rows are shared out. Each chunk has its own totals, so sums do not depend on which thread ran what."""

    rows: int
    totals: np.ndarray  # the gradients by shared weights and by the head, then the loss
    counters: np.ndarray


@inlined(_nrt=False)
def _begin(
    program: Program, space: Space, job: Job, first: int, count: int, fresh: bool, restoring: bool
) -> bool:
    """Find the group's angles and, unless its last state is kept, its first. False if one is not finite."""
    lanes, rows, finite = width(space.state), space.rows, True
    for part in range(
        SHARED if fresh else PER_ROW, PER_ROW + 1
    ):  # each call would be one more copy to compile
        for lane in range(lanes):
            row = first + min(lane, count - 1)  # idle lanes repeat the last row, with no cotangent
            rows[lane] = row * job.per_row if part == SHARED else job.order[row] if len(job.order) else row
        finite &= evaluate(program, space, part, job.weights if part == SHARED else job.inputs, rows)
    if restoring:
        return finite
    for k in range(len(program.stages)):
        if program.stages[k].opens:
            at = program.stages[k].offset
            store(space.state, at, splat(space.state, 0 if program.wide else 1))
            store(space.state, at + 1, splat(space.state, 0))
            space.state[at * lanes] = 1
    if job.stop_feature:
        finite &= encode_features(program, space, job.inputs, job.first_feature, job.stop_feature)
    elif len(job.starts):
        live = _start_lanes(program, job, count, lanes)
        move_amplitudes(program, START, space.state, job.starts[first:], live, True)
    return finite


@inlined(_nrt=False)
def _start_lanes(program: Program, job: Job, count: int, lanes: int) -> int:
    return min(lanes, job.starts.shape[1] // 2) if program.wide else count


@inlined(_nrt=False)
def _turn_round(program: Program, space: Space, job: Job, first: int, count: int, totals: np.ndarray) -> None:
    """Read the outputs, find or take their cotangent, and start the costate from it."""
    lanes = width(space.state)
    live, scored = lanes if program.wide else count, job.loss != NO_LOSS
    outputs = space.outputs[:count] if scored else job.outputs[first : first + count]
    if len(job.kept):
        kept = job.kept[first if program.wide else first // lanes]
        target, source = (space.state, kept) if job.wrt else (kept, space.state)
        rescale(target, source, program.state_vectors, splat(kept, 1))
    if scored:
        for row in range(count):
            for column in range(outputs.shape[1]):
                outputs[row, column] = 0
    if program.readout == EXPECTATIONS:
        read_expectations(program, space, outputs, live, scored or not job.wrt)
    elif program.readout == AMPLITUDES:
        move_amplitudes(
            program, READOUT, space.costate if job.wrt else space.state, outputs, live, job.wrt != 0
        )
        return
    elif scored or not job.wrt:
        move_probabilities(program, space, outputs, live, False)
    if scored:
        cotangent = space.cotangent[:count]
        for k in range(count):
            row, by_head = space.rows[k], totals[0, job.weights.shape[1] :]
            share = job.row_weights[row]
            totals[0, -1] += score_row(
                job.loss, outputs[k], job.targets[row], share, job.head, cotangent[k], by_head
            )
        outputs = cotangent
    if job.wrt and program.readout == EXPECTATIONS:
        weigh_expectations(program, space, outputs, live)
    elif job.wrt:
        move_probabilities(program, space, outputs, live, True)


@inlined(_nrt=False)
def _end(
    program: Program, space: Space, job: Job, first: int, count: int, totals: np.ndarray, closing: bool
) -> None:
    if job.wrt & ON_START and job.stop_feature:
        inputs, by_inputs = job.inputs[first : first + count], job.by_inputs[first:]
        pull_features(program, space, inputs, by_inputs, job.first_feature, job.stop_feature)
    elif job.wrt & ON_START:
        live = _start_lanes(program, job, count, width(space.state))
        move_amplitudes(program, START, space.costate, job.by_starts[first:], live, False)
    pull_back(program, space, PER_ROW, job.wrt, job.by_inputs[first:], count, program.wide)
    if job.per_row or closing:
        by_weights = job.by_row_weights[first:] if job.per_row else totals
        pull_back(program, space, SHARED, job.wrt, by_weights, count, program.wide or not job.per_row)


@inlined(_nrt=False)
def _earliest(program: Program, wrt: int) -> int:
    """The first operation that the backward pass must reach; -1 for the start itself."""
    if wrt & ON_START or not wrt:
        return -1
    for position in range(len(program.operations)):
        if program.operations[position].depends & wrt:
            return position
    return len(program.operations)


@inlined(_nrt=False)
def _finish_batch(job: Job, batch: int, rows: int, totals: np.ndarray) -> None:
    """Write the batch's loss, step the parameters, and empty the totals."""
    descent = job.descent
    for k in range(len(totals)):
        totals[k] *= len(job.inputs) / rows
    job.batch_losses[batch] = totals[-1]
    trained = len(descent.parameters) if descent.train_head else job.weights.shape[1]
    take_step(descent.parameters, descent.moments, descent.learning_rate[0], descent.adam, totals[:trained])
    for k in range(len(totals)):
        totals[k] = 0


@entry(_nrt=False)
def run_rows(
    program: Program,
    space: Space,
    job: Job,
    chunks: Chunks,
    first_row: int,
    stop_row: int,
    only_step: int,
    part: int,
    parts: int,
) -> None:
    """Run chunks of these rows until none is left. Several threads may call this, each with its own space.

    A group takes these steps: begin, each stage, turn round, each stage backwards, end. Threads that share
    one state instead call this for one group, with `only_step` and their part of the stage's tiles.

    In an epoch one thread takes every chunk. Each is a batch, and they use the same totals in turn.
    """
    program, space, job = by_reference(program), by_reference(space), by_reference(job)
    group = 1 if program.wide else width(space.state)
    middle, whole = len(program.stages) + 1, only_step == EVERY_STEP
    restoring, earliest = job.wrt != 0 and len(job.kept) > 0, _earliest(program, job.wrt)
    keeps, epoch = job.wrt != 0 or len(job.kept) > 0, len(job.batch_losses) > 0
    fresh, chunk = True, take_number(chunks.counters, NEXT_CHUNK) if whole else 0
    first = first_row + chunk * chunks.rows
    while first < stop_row:
        stop_chunk = min(first_row + (chunk + 1) * chunks.rows, stop_row)
        count, totals = min(group, stop_chunk - first), chunks.totals[0 if epoch else chunk :]
        last_step = 2 * middle if job.wrt else middle
        for step in range(0 if whole else only_step, (last_step if whole else only_step) + 1):
            if step == 0:
                if not _begin(program, space, job, first, count, fresh, restoring):
                    chunks.counters[FAULTS] = 1
            elif step == middle:
                _turn_round(program, space, job, first, count, totals)
            elif step == 2 * middle:
                _end(program, space, job, first, count, totals, first + count == stop_chunk)
            else:
                back = step > middle
                number = 2 * middle - 1 - step if back else step - 1
                tiles = program.stages[number].n_tiles
                if program.stages[number].stop > earliest if back else not restoring:
                    low, high = tiles * part // parts, tiles * (part + 1) // parts
                    cache = (
                        UNCACHED if job.per_row else STALE if fresh and (restoring or not back) else CURRENT
                    )
                    run_stage(program, space, number, low, high, job.wrt * back, earliest, cache, keeps)
        fresh, first = job.per_row, first + count
        if first == stop_chunk and whole:
            if epoch:
                if chunks.counters[FAULTS]:
                    return
                _finish_batch(job, chunk, stop_chunk - first_row - chunk * chunks.rows, totals[0])
                fresh = True
            chunk = take_number(chunks.counters, NEXT_CHUNK)
            first = first_row + chunk * chunks.rows
