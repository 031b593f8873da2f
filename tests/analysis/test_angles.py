import naive
import numpy as np
from hypothesis import given, settings
from random_circuits import random_circuit, seeds

from ketlearn.circuit.evaluation import evaluate
from ketlearn.transforms.angles import split_angles


@settings(max_examples=25)
@given(seeds)
def test_the_rewritten_circuit_gives_the_same_state_and_uses_each_weight_once(seed):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 4, 14, amplitudes=seed % 2)
    x, w = rng.normal(size=(1, 3)), rng.normal(size=5)
    expected = naive.state(circuit, x[0], w)
    for global_phase in (True, False):
        split = split_angles(circuit, global_phase)
        state = naive.state(split.circuit, evaluate(split.amplitudes, x, w)[0], evaluate(split.angles, x, w))
        overlap = np.vdot(expected, state)
        assert abs((overlap if global_phase else abs(overlap)) - 1) < 1e-12
        symbols = [a for op in split.circuit.operations for a in op.angles if not isinstance(a, float)]
        assert [s.index for s in symbols if s.op == "weight"] == list(range(len(split.angles)))
        assert len(split.origins) == len(split.circuit.operations)
