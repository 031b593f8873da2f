"""The circuit, readout and initial weights that a variational model uses when it is given none."""

import itertools
import math

import numpy as np

from ketlearn.circuit.circuit import Circuit
from ketlearn.circuit.readouts import Observable, Projector, Readout, Z
from ketlearn.errors import KetlearnError

MOST_FEATURES, COMPONENTS = 100, 32  # a wider table is reduced to so many principal components
USUAL_QUBITS, MOST_JOINED_QUBITS = 5, 6
FEWEST_LAYERS, FEWEST_TURNS = 3, 24  # turns are counted on one qubit, over all layers
LOGIT_SCALE, REGRESSION_SCALE = 4.0, 4.0  # what a calibrated output's scale starts at
WEIGHT_SPREAD, STEP_SIZE = 0.5, 2.4
# An epoch lowers the learning rate as at least this many steps would, or small tables end on a spike of loss.
FEWEST_PACED_STEPS = 4
MOST_DECAY_PER_STEP = 3.0  # with more, the few steps of a small table's epoch are all that it remembers


def build(n_features: int, n_outputs: int, rng: np.random.Generator) -> tuple[Circuit, Readout, np.ndarray]:
    """A data re-uploading circuit, its readout and its initial weights: `(layers, qubits, turns, 2)`.

    In each layer every qubit turns by `scale * x + offset` for each feature, about X and Y alternately; CZs
    join all pairs between layers, and a last H turns <X> into <Z>. Small weights keep the state near
    |0...0>, where <X> is linear in the features. So training starts from a linear model, far from any barren
    plateau, and bends it as needed.
    """
    share = max(round(USUAL_QUBITS / n_outputs), 1)
    n, turns = share * n_outputs, max(n_features, 2)
    circuit = Circuit(n)
    x = circuit.inputs(n_features)
    w = circuit.weights(max(FEWEST_LAYERS, math.ceil(FEWEST_TURNS / turns)), n, turns, 2)
    # Many classes get several unconnected groups of qubits, so that the cost grows in step with them.
    groups = np.array_split(np.arange(n), math.ceil(n / MOST_JOINED_QUBITS))
    pairs = [pair for group in groups for pair in itertools.combinations(group, 2)]
    for depth, layer in enumerate(w):
        for pair in pairs if depth else ():
            circuit.cz(*pair)
        for q in range(n):
            for j, (scale, offset) in enumerate(layer[q]):
                circuit.add("ry" if (j + q + depth) % 2 else "rx", [scale * x[j % n_features] + offset], q)
    for q in range(n):
        circuit.h(q)
    means = [sum(map(Z, range(k, n, n_outputs)), Observable(())) / share for k in range(n_outputs)]
    weights = rng.normal(0, WEIGHT_SPREAD / math.sqrt(len(w) * turns), w.shape)
    return circuit, means if n_outputs > 1 else means[0], weights


def step_size(circuit: Circuit) -> float:
    """What scales the default circuit's learning rate: the turns of a qubit add up, and so do their steps."""
    return STEP_SIZE * (FEWEST_TURNS * circuit.n_qubits * 2 / circuit.n_weights) ** 0.75


def weight_decay(circuit: Circuit, steps: int, share: float) -> float:
    """The pull back towards a linear model, for an epoch of so many steps on this share of the rows.

    More features invite overfitting, so it grows with them; more classes leave each weight less gradient to
    resist it with.
    """
    return min(share * circuit.n_inputs * USUAL_QUBITS / circuit.n_qubits, MOST_DECAY_PER_STEP * steps)


def width_for(n_features: int) -> int:
    return n_features if n_features <= MOST_FEATURES else COMPONENTS


def readout_for(circuit: Circuit, n_outputs: int) -> Readout:
    """Z on the first measured qubits or, where those are too few, the probabilities of their bit strings."""
    qubits = circuit.measured or list(range(circuit.n_qubits))
    if n_outputs <= len(qubits):
        return Z(qubits[0]) if n_outputs == 1 else [Z(q) for q in qubits[:n_outputs]]
    width = (n_outputs - 1).bit_length()
    if width > len(qubits):
        raise KetlearnError(
            f"The model needs {n_outputs} outputs, too many to read from {len(qubits)} qubit(s) by default. "
            "Give readout= a list of that many observables, or use more qubits."
        )
    return [Projector(f"{k:0{width}b}", qubits[:width]) for k in range(n_outputs)]


def weights_for(circuit: Circuit, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, WEIGHT_SPREAD, circuit.n_weights)
