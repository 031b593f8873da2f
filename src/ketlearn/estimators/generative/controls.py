"""Three classical models of a Born machine's bits."""

import copy
from functools import partial

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack
from scipy.special import logit
from sklearn.neural_network import BernoulliRBM

from ketlearn.estimators.generative.bits import Bits
from ketlearn.estimators.generative.circuit import Ansatz
from ketlearn.estimators.generative.machine import FRESH_PARITIES, STEPS, WEIGHT_SPREAD, BornMachine
from ketlearn.estimators.generative.mmd import Parities, random_bits
from ketlearn.estimators.generative.sources import Source
from ketlearn.estimators.validation import seed_of
from ketlearn.simulate.iqp.sums import odd
from ketlearn.training.loop import train as run_training
from ketlearn.training.plan import start
from ketlearn.training.problem import Evaluated

Array = np.ndarray

RBM_HIDDEN, RBM_RATES = (16, 128), (0.05, 0.1, 0.25)
RBM_FEW_BITS, RBM_RATE_POWER = 16, 0.7  # past so many bits, the rates fall as this power of their number
RBM_SPREAD = 1.2  # of the first weights of a hidden unit together
RBM_UPDATES, RBM_BATCH, GIBBS_SWEEPS = 2000, 64, 200
TRIAL_SAMPLES, TRIAL_BITS = 500, 2**15  # the least that an RBM is judged by, in rows and in all


class BitFlips(Source):
    """An IQP circuit without interference: each gate flips its bits, by itself, with the chance sin²(t / 2).

    A parity is the product of cos t over the gates that share an odd number of bits with it.
    """

    def __init__(self, flips: csr_array) -> None:
        """Each bit also gets a gate of its own, so that the model can do all that independent bits can."""
        joint = flips[np.flatnonzero(np.diff(flips.indptr) > 1)]
        self.n_bits = flips.shape[1]
        self.gates = csr_array(vstack([eye_array(self.n_bits, dtype=int), joint]))
        self.degree = self.gates.nnz / self.n_bits
        self.pairs = tuple(joint.indices.reshape(-1, 2).T) if joint.nnz == 2 * joint.shape[0] else None

    def first_weights(self, means: Array, rng: np.random.Generator) -> Array:
        angles = rng.normal(0, WEIGHT_SPREAD / self.degree**0.5, self.gates.shape[0])
        return np.concatenate([np.arccos(1 - 2 * means), angles[self.n_bits :]])

    def _factors(self, angles: Array) -> tuple[Array, Array]:
        """Each gate's log |cos t|. One with a negative cosine flips its bits first, and these bits end flipped."""
        cosines = np.cos(angles)
        return np.log(np.abs(cosines)), (cosines < 0) @ self.gates & 1

    def misfit(
        self, weights: Array, parities: csr_array, targets: Array, shares: Array, rng: np.random.Generator
    ) -> Evaluated:
        logs, flipped = self._factors(weights)
        if self.pairs is None:
            seen = odd(parities @ self.gates.T)
            totals = seen @ logs
        else:  # every gate on a parity's bits, less twice those inside it: far fewer entries than `seen` has
            matrix = np.zeros((self.n_bits, self.n_bits))
            np.add.at(matrix, self.pairs, logs[self.n_bits :])  # a pair may have several gates
            totals = parities @ (logs @ self.gates) - 2 * (parities * (parities @ matrix)).sum(axis=1)
        values = np.exp(totals) * (1 - 2 * (parities @ flipped & 1))
        by_totals = 2 * shares * (values - targets) * values
        if self.pairs is None:
            by_logs = by_totals @ seen
        else:
            by_logs = self.gates @ (by_totals @ parities)
            by_logs[self.n_bits :] -= 2 * (parities.T @ (parities * by_totals[:, None])).toarray()[self.pairs]
        return float(np.sum(shares * (values - targets) ** 2)), -np.tan(weights) * by_logs

    def sample(self, angles: Array, count: int, rng: np.random.Generator) -> Array:
        logs, flipped = self._factors(angles)
        return np.asarray(
            ((random_bits(count, logs, rng) @ self.gates).toarray() + flipped & 1).astype(np.uint8)
        )


def bit_flip_samples(model: BornMachine, bits: Array, count: int, rng: np.random.Generator) -> Array:
    """With the model's gates, or all pairs if it is no IQP circuit, and with its loss and optimiser."""
    n_bits, iqp = bits.shape[1], model._iqp()
    control = BitFlips(Ansatz.complete(n_bits, n_bits).gates() if iqp is None else iqp.flips(n_bits))
    state = start(control.first_weights(bits.mean(axis=0), rng), rng)
    plan = model._plan(control.degree, max(model.n_iter_, STEPS))
    run_training(model._fresh_problem(control, Bits(bits)), plan, state)
    return control.sample(state["parameters"], count, rng)


def rbm_samples(model: BornMachine, bits: Array, count: int, rng: np.random.Generator) -> Array:
    """From the best of a few learning rates and both ways to sample, by the distance to the training rows."""
    parities = Parities.drawn(bits.shape[1], model.bandwidths_, FRESH_PARITIES, rng)
    truth, slowing = parities.estimated_from(bits), min(RBM_FEW_BITS / bits.shape[1], 1) ** RBM_RATE_POWER
    rbms = [_rbm(bits, slowing * rate, rng) for rate in RBM_RATES]
    samplers = [partial(_gibbs, rbm, anneal, bits, rng) for rbm in rbms for anneal in (False, True)]
    trial = min(count, max(TRIAL_SAMPLES, TRIAL_BITS // bits.shape[1]))
    distances = [parities.distances(parities.estimated_from(draw(trial)), truth).sum() for draw in samplers]
    return samplers[np.argmin(distances)](count)


def _rbm(bits: Array, rate: float, rng: np.random.Generator) -> BernoulliRBM:
    """From scikit-learn's own tiny weights, or at a constant rate, it would end far from the data."""
    n_bits = bits.shape[1]
    n_hidden = int(np.clip(2 * n_bits, *RBM_HIDDEN))
    rbm = BernoulliRBM(n_hidden, batch_size=RBM_BATCH, random_state=seed_of(rng))
    rbm.components_ = rng.normal(0, RBM_SPREAD / n_bits**0.5, (n_bits, n_hidden)).T
    rbm.intercept_hidden_ = -rbm.components_ @ bits.mean(axis=0)
    rbm.intercept_visible_ = _log_odds(bits) - rbm.components_.sum(axis=0) / 2
    for done in range(RBM_UPDATES):
        rbm.learning_rate = rate * (1 - done / RBM_UPDATES)
        rbm.partial_fit(bits[rng.integers(len(bits), size=RBM_BATCH)].astype(float))
    return rbm


def _gibbs(rbm: BernoulliRBM, anneal: bool, bits: Array, rng: np.random.Generator, count: int) -> Array:
    """Chains start from independent bits. To `anneal`, the weights grow slowly, which helps to reach every mode."""
    visible, scaled, first = independent_samples(bits, count, rng), copy.copy(rbm), _log_odds(bits)
    for share in np.minimum(np.linspace(0 if anneal else 1, 1.1, GIBBS_SWEEPS), 1):
        scaled.components_, scaled.intercept_hidden_ = share * rbm.components_, share * rbm.intercept_hidden_
        scaled.intercept_visible_ = first + share * (rbm.intercept_visible_ - first)
        visible = scaled.gibbs(visible)
    return np.asarray(visible, np.uint8)


def _log_odds(bits: Array) -> Array:
    return np.asarray(logit((bits.sum(axis=0) + 0.5) / (len(bits) + 1)))


def independent_samples(bits: Array, count: int, rng: np.random.Generator) -> Array:
    return np.asarray(rng.random((count, bits.shape[1])) < bits.mean(axis=0), np.uint8)
