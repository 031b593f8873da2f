"""The device and `jit` against `default.qubit`, over PennyLane's operators and under each library's transforms.

Derivatives are checked against differences of its values, so that its own gaps hide nothing. The environment
variable KETLEARN_WIDE=1 runs every entry under every transform.
"""

import os
import re
import warnings
from functools import partial
from itertools import product

import numpy as np
import pytest
from pennylane_programs import ENTRIES, N_FEATURES, N_WEIGHTS, program

import ketlearn as kl
from ketlearn.pennylane import jit

qml = pytest.importorskip("pennylane")
torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

STEP = 2e-3
SHIFTS = np.arange(-2, 3) * STEP
FIRST, SECOND = np.array([1, -8, 0, 8, -1]) / (12 * STEP), np.array([-1, 16, -30, 16, -1]) / (12 * STEP**2)


@pytest.fixture(autouse=True)
def double_precision():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def leaves(results):
    return qml.pytrees.flatten(results)[0]


def score(results):
    """One real number that every part of the results moves."""
    total = 0.0
    for leaf in leaves(results):
        shares = np.exp(1j * np.arange(1, 1 + np.prod(leaf.shape))).reshape(leaf.shape)
        total = total + qml.math.sum(
            qml.math.real(leaf * (torch.as_tensor(shares) if torch.is_tensor(leaf) else shares))
        )
    return total


def by_autograd(node, x, w):
    return qml.grad(lambda *a: score(node(*a)))(qml.numpy.array(x), qml.numpy.array(w))


def by_torch(node, x, w):
    x, w = (torch.tensor(each, requires_grad=True) for each in (x, w))
    return torch.autograd.grad(score(node(x, w)), (x, w))


def by_jax(node, x, w):
    return jax.jit(jax.grad(lambda *a: score(node(*a)), (0, 1)))(x, w)


def by_jax_vmap(node, x, w):
    return jax.jit(jax.grad(lambda *a: score(jax.vmap(node, (0, None))(*a)), (0, 1)))(x, w)


def by_torch_vmap(node, x, w):
    return torch.func.grad(lambda *a: score(torch.vmap(node, (0, None))(*a)), (0, 1))(
        *map(torch.tensor, (x, w))
    )


def forward_in_jax(along):
    return jax.jit(lambda t: jax.jvp(along, (t,), (1.0,))[1])(0.0)


def forward_in_torch(along):
    return torch.func.jacfwd(along)(torch.tensor(0.0, dtype=torch.float64))


def twice_in_autograd(along):
    return qml.grad(qml.grad(along))(qml.numpy.array(0.0))


def twice_in_jax(along):
    return jax.jit(jax.hessian(along))(0.0)


def twice_in_torch(along):
    return torch.autograd.functional.hessian(along, torch.tensor(0.0, dtype=torch.float64))


GRADIENTS = by_autograd, by_torch, by_jax, by_jax_vmap, by_torch_vmap
ALONG_A_LINE = forward_in_jax, forward_in_torch, twice_in_autograd, twice_in_jax, twice_in_torch
WAYS = GRADIENTS + ALONG_A_LINE
# Second and forward-mode derivatives come from shifted runs, so they are refused by name where a dense gate moves.
NO_SHIFTS = re.compile(
    "matrix on|(inverse|controlled|a trained) matrix|evolve trained|scaled|Special|diagonal|postsel|complex"
)
if os.environ.get("KETLEARN_WIDE"):
    CASES = [
        (name, way, k + n // 2 + 2 * n)
        for (k, name), (n, way) in product(enumerate(ENTRIES), enumerate(WAYS))
    ]
else:
    QUICK = (by_autograd, by_torch) * 4 + WAYS
    CASES = [(name, QUICK[k % len(QUICK)], k + k // len(QUICK)) for k, name in enumerate(ENTRIES)]


@pytest.mark.parametrize(("way", "rows"), [(by_autograd, ()), (by_torch, (2,)), (by_jax, (2,))])
def test_the_projector_on_a_wide_state_has_values_and_gradients_without_its_matrix(way, rows):
    rng, wires = np.random.default_rng(0), [5, 0, 3, 1, 4]
    x, state = rng.normal(size=(*rows, 6)), rng.normal(size=32)
    phases = np.exp(1j * np.arange(32)) / np.linalg.norm(state)

    def circuit(x, state, kind):
        qml.AngleEmbedding(x, range(6))
        qml.CNOT([2, 3])
        vector = state * qml.math.convert_like(phases, state)
        if kind is qml.Hermitian:
            return qml.expval(qml.Hermitian(vector[:, None] * qml.math.conj(vector), wires))
        return qml.expval(qml.Projector(vector, wires))

    ours = partial(qml.QNode(circuit, qml.device("ketlearn.qubit")), kind=qml.Projector)
    theirs = partial(qml.QNode(circuit, qml.device("default.qubit")), kind=qml.Hermitian)
    np.testing.assert_allclose(ours(x, state), theirs(x, state), atol=1e-12)
    for found, expected in zip(way(ours, x, state), by_jax(theirs, x, state), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(("name", "way", "seed"), CASES, ids=lambda each: getattr(each, "__name__", None))
def test_values_and_derivatives(name, way, seed):
    function, wires, names = program(seed, name)
    if "amplitudes" in name and way in (by_torch_vmap, forward_in_torch):
        way = by_torch  # PennyLane cannot test the norm under torch.func
    rng = np.random.default_rng(seed)
    rows = (2,) if "vmap" in way.__name__ or seed // 2 % 2 else ()
    x, dx, w, dw = (rng.normal(size=shape) for shape in [(*rows, N_FEATURES)] * 2 + [N_WEIGHTS] * 2)
    # Measurements that are deferred need wires to spare.
    reference = qml.QNode(
        function, qml.device("default.qubit", None if {"feedback", "postselection"} & {*names} else wires)
    )

    def theirs(x, w):
        if not rows:
            return reference(x, w)
        each = [qml.pytrees.flatten(reference(row, w)) for row in x]
        return qml.pytrees.unflatten(
            [np.stack(parts) for parts in zip(*(e[0] for e in each), strict=True)], each[0][1]
        )

    near = [theirs(x + shift * dx, w + shift * dw) for shift in SHIFTS]
    expected = (SECOND if "twice" in way.__name__ else FIRST) @ [score(each) for each in near]
    ours = qml.QNode(function, qml.device("ketlearn.qubit", wires))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit cannot trace")
        for node in (ours, jit(ours)):
            results = node(x, w)
            assert qml.pytrees.flatten(results)[1] == qml.pytrees.flatten(near[2])[1]
            for mine, other in zip(leaves(results), leaves(near[2]), strict=True):
                np.testing.assert_allclose(
                    mine, other, atol=1e-9, rtol=1e-10, strict=True, err_msg=str(names)
                )

            def along(t, node=node):
                like = (lambda a: torch.tensor(a)) if torch.is_tensor(t) else np.asarray
                return score(node(like(x) + t * like(dx), like(w) + t * like(dw)))

            if way in GRADIENTS:
                found = sum(np.vdot(np.asarray(g), d) for g, d in zip(way(node, x, w), (dx, dw), strict=True))
            else:
                try:
                    found = float(way(along))
                except (kl.KetlearnError, jax.errors.JaxRuntimeError) as error:
                    if not (
                        NO_SHIFTS.search(" ".join(names))
                        and re.search("No exact shift rule|complex inputs", str(error))
                    ):
                        raise
                    continue
            assert found == pytest.approx(expected, rel=1e-5, abs=1e-5), names
