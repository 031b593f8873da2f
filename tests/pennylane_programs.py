"""Seeded quantum functions of `(x, w)` over PennyLane's operators, templates and measurements.

An entry takes a `Draw` and the wires in a random order. Its numbers come from `w`, or from `x` where the
operator can take a batch.
"""

import numpy as np
import pennylane as qml
from scipy.sparse import csr_matrix
from scipy.stats import unitary_group

N_WIRES, N_FEATURES, N_WEIGHTS = 4, 4, 24


class Draw:
    def __init__(self, seed, x, w):
        self.rng, self.x, self.w = np.random.default_rng(seed), x, w

    def weights(self, *shape):
        size = int(np.prod(shape))
        start = int(self.rng.integers(N_WEIGHTS - size + 1))
        return self.w[start : start + size].reshape(shape) if shape else self.w[start]

    def angle(self):
        """A feature, a weight, both, or a constant."""
        feature, weight = self.x[..., int(self.rng.integers(N_FEATURES))], self.weights()
        return [feature, weight, feature * weight + 0.2, float(self.rng.normal())][self.rng.integers(4)]

    def unitary(self, n):
        return unitary_group.rvs(2**n, random_state=self.rng)

    def hermitian(self, n):
        matrix = self.unitary(n)
        return matrix + matrix.conj().T

    def mixture(self, t, first, second):
        """cos(t) first + sin(t) second, for constant arrays."""
        if isinstance(t, float) or qml.math.get_interface(t) == "numpy":
            return np.multiply.outer(np.cos(t), first) + np.multiply.outer(np.sin(t), second)
        t = qml.math.reshape(t, qml.math.shape(t) + (1,) * first.ndim)
        first, second = (qml.math.asarray(each, like=t) for each in (first, second))
        return qml.math.cos(t) * first + qml.math.sin(t) * second

    def moving_unitary(self, n, t=None):
        u, v = self.unitary(n), self.unitary(n)
        return self.mixture(self.angle() if t is None else t, u @ v, 1j * (u * (-1) ** np.arange(2**n)) @ v)

    def energy(self, q):
        return 0.6 * qml.X(q[0]) @ qml.X(q[1]) + 0.8 * qml.Z(q[0]) - 0.3 * qml.Y(q[2])

    def trained_energy(self, q):
        return qml.dot(self.weights(3), [qml.X(q[0]) @ qml.Y(q[1]), qml.Z(q[0]), qml.Z(q[1]) @ qml.Z(q[2])])


def plain(name):
    kind = getattr(qml, name)
    return lambda d, q: kind(*(d.angle() for _ in range(kind.num_params)), wires=q[: kind.num_wires])


def unbatched(name):
    kind = getattr(qml, name)
    return lambda d, q: kind(*(d.weights() for _ in range(kind.num_params)), wires=q[: kind.num_wires])


PLAIN = """Hadamard PauliX PauliY PauliZ S T SX SWAP ECR ISWAP SISWAP CH CY CZ CSWAP CCZ CNOT Toffoli QubitCarry
QubitSum RX RY RZ PhaseShift Rot U1 U2 U3 CRX CRY CRZ CRot ControlledPhaseShift IsingXX IsingYY IsingZZ IsingXY
CPhaseShift00 CPhaseShift01 CPhaseShift10 SingleExcitation SingleExcitationMinus SingleExcitationPlus
DoubleExcitation DoubleExcitationPlus DoubleExcitationMinus OrbitalRotation FermionicSWAP"""
HALF_FILLED = np.array([1, 1, 0, 0])


def block(weights, wires):
    qml.CRY(weights[0], wires)
    qml.RX(weights[1], wires[0])


GATES = {name: plain(name) for name in PLAIN.split()} | {
    "PSWAP": unbatched("PSWAP"),
    "Identity": lambda d, q: (qml.Identity(q[:2]), qml.Barrier(q)),
    "GlobalPhase": lambda d, q: qml.GlobalPhase(d.weights()),
    "MultiRZ": lambda d, q: qml.MultiRZ(d.angle(), q[:3]),
    "PauliRot": lambda d, q: qml.PauliRot(d.angle(), "XIYZ", q),
    "PCPhase": lambda d, q: qml.PCPhase(d.weights(), 3, q[:3]),
    "MultiControlledX": lambda d, q: qml.MultiControlledX(q, [1, 0, 1]),
    "IntegerComparator": lambda d, q: qml.IntegerComparator(3, wires=q),
    "constant matrix": lambda d, q: qml.QubitUnitary(d.unitary(3), q[:3]),
    "matrix on one": lambda d, q: qml.QubitUnitary(d.moving_unitary(1), q[0]),
    "matrix on three": lambda d, q: qml.QubitUnitary(d.moving_unitary(3), q[:3]),
    "inverse matrix": lambda d, q: qml.adjoint(qml.QubitUnitary(d.moving_unitary(2), q[:2])),
    "controlled matrix": lambda d, q: qml.ops.Controlled(
        qml.QubitUnitary(d.moving_unitary(2), q[2:]), q[:2], [0, 1]
    ),
    "ControlledQubitUnitary": lambda d, q: qml.ControlledQubitUnitary(d.unitary(2), q, [0, 1]),
    "diagonal": lambda d, q: qml.DiagonalQubitUnitary(
        d.mixture(d.angle(), np.ones(4) + 0j, np.array([1j, -1j, -1j, 1j])), q[:2]
    ),
    "BlockEncode": lambda d, q: qml.BlockEncode(d.hermitian(1).real / 5, q[:2]),
    "SpecialUnitary": lambda d, q: qml.SpecialUnitary(d.weights(15), q[:2]),
    "batch of SpecialUnitary": lambda d, q: qml.SpecialUnitary(d.x[..., :3], q[:1]),
    "evolve": lambda d, q: qml.evolve(d.energy(q), d.angle()),
    "evolve a word": lambda d, q: qml.evolve(-0.7 * qml.X(q[0]) @ qml.Y(q[1]), d.angle()),
    "evolve trained": lambda d, q: qml.evolve(d.trained_energy(q), d.weights()),
    "evolve a matrix": lambda d, q: qml.evolve(qml.Hermitian(d.hermitian(2), q[:2]), d.angle()),
    "evolve a trained matrix": lambda d, q: qml.evolve(
        qml.Hermitian(d.mixture(d.weights(), d.hermitian(1), d.hermitian(1)), q[0]), 0.7
    ),
    "evolve a projector": lambda d, q: qml.evolve(qml.Projector([1, 0], q[:2]), d.weights()),
    "exp": lambda d, q: qml.exp(d.energy(q), 1j * d.weights()),
    "exp of a product": lambda d, q: qml.exp(-0.4j * d.energy(q)),
    "evolve a scaled sum": lambda d, q: qml.evolve(qml.X(q[0]) * d.weights() + qml.Z(q[0]) / 2, 0.8),
    "exp of a sum": lambda d, q: qml.exp(0.4j * qml.X(q[0]) - 0.3j * qml.Z(q[0]) @ qml.Y(q[1])),
    "controlled evolve": lambda d, q: qml.ctrl(qml.adjoint(qml.evolve(d.energy(q), d.weights())), q[3], [0]),
    "power": lambda d, q: qml.pow(qml.CRX(d.weights(), q[:2]), 3),
    "root": lambda d, q: (qml.pow(qml.SWAP(q[:2]), 0.3), qml.pow(qml.RX(7.0, q[2]), 0.5)),
    "product": lambda d, q: qml.prod(qml.RX(d.weights(), q[0]), qml.CNOT(q[:2]), qml.RY(d.weights(), q[0])),
    "change of basis": lambda d, q: qml.change_op_basis(qml.H(q[0]), qml.CRZ(d.weights(), q[:2])),
    "controlled template": lambda d, q: qml.ctrl(qml.AngleEmbedding, q[2:], [0, 1])(d.x[..., :2], q[:2]),
    "inverse template": lambda d, q: qml.adjoint(qml.StronglyEntanglingLayers)(d.weights(2, 3, 3), q[:3]),
    "BasisEmbedding": lambda d, q: qml.BasisEmbedding(np.array([1, 0, 1]), q[:3]),
    "later StatePrep": lambda d, q: qml.StatePrep(d.unitary(2)[0], q[:2]),
    "AngleEmbedding": lambda d, q: qml.AngleEmbedding(d.x, q, "Y"),
    "IQPEmbedding": lambda d, q: qml.IQPEmbedding(d.x[..., :3], q[:3], 2, [q[:2], q[1:3]]),
    "QAOAEmbedding": lambda d, q: qml.QAOAEmbedding(d.x[..., :2], d.weights(2, 6), q[:3], "X"),
    "BasicEntanglerLayers": lambda d, q: qml.BasicEntanglerLayers(d.weights(2, 4), q, qml.RY),
    "StronglyEntanglingLayers": lambda d, q: qml.StronglyEntanglingLayers(
        d.weights(2, 4, 3), q, [2, 1], qml.CZ
    ),
    "SimplifiedTwoDesign": lambda d, q: qml.SimplifiedTwoDesign(d.weights(4), d.weights(2, 3, 2), q),
    "RandomLayers": lambda d, q: qml.RandomLayers(d.weights(2, 3), q, seed=5),
    "ArbitraryUnitary": lambda d, q: qml.ArbitraryUnitary(d.weights(15), q[:2]),
    "ArbitraryStatePreparation": lambda d, q: qml.ArbitraryStatePreparation(d.weights(6), q[:2]),
    "ParticleConservingU1": lambda d, q: qml.ParticleConservingU1(d.weights(1, 3, 2), q, HALF_FILLED),
    "ParticleConservingU2": lambda d, q: qml.ParticleConservingU2(d.weights(1, 7), q, HALF_FILLED),
    "GateFabric": lambda d, q: qml.GateFabric(d.weights(2, 1, 2), q, HALF_FILLED, True),
    "kUpCCGSD": lambda d, q: qml.kUpCCGSD(d.weights(1, 6), sorted(q, key=str), 1, 0, HALF_FILLED),
    "UCCSD": lambda d, q: qml.UCCSD(d.weights(2), q, [q[:3]], [[q[:2], q[2:]]], HALF_FILLED),
    "AllSinglesDoubles": lambda d, q: qml.AllSinglesDoubles(d.weights(2), q, HALF_FILLED, [q[::2]], [q]),
    "FermionicSingleExcitation": lambda d, q: qml.FermionicSingleExcitation(d.weights(), q[:3]),
    "FermionicDoubleExcitation": lambda d, q: qml.FermionicDoubleExcitation(d.weights(), q[:2], q[2:]),
    "BasisRotation": lambda d, q: qml.BasisRotation(q[:2], d.unitary(1)),
    "ApproxTimeEvolution": lambda d, q: qml.ApproxTimeEvolution(d.energy(q), d.weights(), 2),
    "TrotterProduct": lambda d, q: qml.TrotterProduct(d.energy(q), d.weights(), 2, 2),
    "CommutingEvolution": lambda d, q: qml.CommutingEvolution(qml.Z(q[0]) + 0.5 * qml.X(q[1]), d.weights()),
    "QFT": lambda d, q: (qml.QFT(q[:3]), qml.AQFT(1, q)),
    "Permute": lambda d, q: qml.Permute([q[2], q[0], q[1]], q[:3]),
    "Grover": lambda d, q: (qml.FlipSign([1, 0], q[:2]), qml.GroverOperator(q[:3])),
    "Select": lambda d, q: qml.Select([qml.RX(d.weights(), q[1]), qml.CZ(q[1:3])], q[0]),
    "SelectPauliRot": lambda d, q: qml.SelectPauliRot(d.rng.normal(size=4), q[:2], q[2], "Y"),
    "ControlledSequence": lambda d, q: qml.ControlledSequence(qml.RY(d.weights(), q[0]), q[1:3]),
    "QuantumPhaseEstimation": lambda d, q: qml.QuantumPhaseEstimation(d.unitary(1), q[:1], q[1:3]),
    "Reflection": lambda d, q: qml.Reflection(qml.H(q[0]) @ qml.H(q[1]), d.weights()),
    "PrepSelPrep": lambda d, q: qml.PrepSelPrep(qml.dot([0.3, -0.7], [qml.X(q[0]), qml.Z(q[1])]), q[2:3]),
    "Adder": lambda d, q: qml.Adder(3, q[:3]),
    "MPS": lambda d, q: qml.MPS(q, 2, block, 2, d.weights(3, 2)),
    "TTN": lambda d, q: qml.TTN(q, 2, block, 2, d.weights(3, 2)),
}


def feedback(d, q):
    d.bits = a, b = qml.measure(q[0]), qml.measure(q[1], reset=True)
    qml.cond(a, qml.RY, qml.RX)(d.angle(), q[2])
    qml.cond([a ^ b, a + b < 2, a & ~b][d.rng.integers(3)], qml.BasicEntanglerLayers)(d.weights(1, 2), q[1:3])


def postselection(d, q):
    d.bits = a, _ = qml.measure(q[0]), qml.measure(q[1], reset=bool(d.rng.integers(2)), postselect=1)
    qml.cond(a == 0, qml.QubitUnitary)(d.moving_unitary(1, d.weights()), q[1])


DYNAMIC = {"feedback": feedback, "postselection": postselection}
STARTS = {
    "amplitudes": lambda d, q: qml.AmplitudeEmbedding(d.x[..., :3], q[:2], pad_with=0.3),
    "trained amplitudes": lambda d, q: qml.AmplitudeEmbedding(d.weights(8), q[:3], normalize=True),
    "real state": lambda d, q: qml.StatePrep(d.mixture(d.angle(), *np.eye(4)[[1, 2]]), q[:2]),
    "raw state": lambda d, q: qml.StatePrep(d.weights(4), q[:2]),
    "complex state": lambda d, q: qml.StatePrep(d.mixture(d.angle(), *d.unitary(2)[:2]), q[:2]),
    "basis state": lambda d, q: qml.BasisState(np.array([0, 1, 1]), q[:3]),
}
MEASUREMENTS = {
    "word": lambda d, q: qml.expval(qml.X(q[0]) @ qml.Z(q[1])),
    "words": lambda d, q: [qml.expval(qml.Z(wire)) for wire in q],
    "sum": lambda d, q: qml.expval(d.energy(q) + 0.5 * qml.I(q[0])),
    "trained sum": lambda d, q: qml.expval(d.trained_energy(q)),
    "Hamiltonian": lambda d, q: qml.expval(qml.Hamiltonian(d.weights(2), [qml.H(q[0]), qml.Y(q[1])])),
    "matrix": lambda d, q: qml.expval(qml.Hermitian(d.hermitian(2), q[:2]) @ qml.X(q[2])),
    "trained matrix": lambda d, q: qml.expval(
        qml.Hermitian(d.mixture(d.weights(), d.hermitian(1), d.hermitian(1)), q[0])
    ),
    "projectors": lambda d, q: (
        qml.expval(qml.Projector([1, 0], q[:2])),
        qml.expval(qml.Projector(d.unitary(1)[0], q[0])),
    ),
    "probabilities": lambda d, q: (qml.probs(q[:3]), qml.expval(qml.Y(q[0]))),
    "turned probabilities": lambda d, q: qml.probs(op=qml.X(q[0]) @ qml.Y(q[1])),
    "variances": lambda d, q: {"word": qml.var(qml.Y(q[0]) @ qml.X(q[1])), "sum": qml.var(d.energy(q))},
    "density matrix": lambda d, q: qml.density_matrix(q[:2]),
    "sparse matrix": lambda d, q: qml.expval(qml.SparseHamiltonian(csr_matrix(d.hermitian(2)), q[:2])),
    "purity": lambda d, q: qml.purity(q[:2]),
    "entropies": lambda d, q: (qml.vn_entropy(q[:1], 2), qml.mutual_info(q[:1], q[1:2])),
}
OF_STATE = {"state": lambda d, q: qml.state(), "all probabilities": lambda d, q: qml.probs()}
OF_BITS = {
    "bits": lambda d, q: (qml.probs(op=list(d.bits)[::-1]), qml.expval(d.bits[0]), qml.expval(qml.Z(q[2]))),
    "sum of bits": lambda d, q: (qml.expval(d.bits[0] - 2 * d.bits[1]), qml.var(d.bits[0] + d.bits[1])),
}
ENTRIES = GATES | DYNAMIC | STARTS | MEASUREMENTS | OF_STATE | OF_BITS


def program(seed, *wanted):
    """The function, its wires and the names of its entries, among which are those `wanted`."""
    rng = np.random.default_rng(seed)
    wires = [[0, 1, 2, 3], ["c", 0, "a", 2]][seed % 2]

    def chosen(table, count):
        return [name for name in wanted if name in table] or rng.choice(list(table), count).tolist()

    is_dynamic = any(name in DYNAMIC | OF_BITS for name in wanted)
    last = chosen(MEASUREMENTS | (OF_BITS if is_dynamic else OF_STATE), 1)
    names = chosen(STARTS, 0), chosen(GATES, 1) + chosen(DYNAMIC, int(is_dynamic)), last
    orders = [[wires[k] for k in rng.permutation(N_WIRES)] for _ in range(len(wanted) + 3)]

    def function(x, w):
        draw, supply = Draw(seed, x, w), iter(orders)
        for stage, listed in enumerate(names):
            if stage:  # so that no entry meets a special state, or is hidden from the measurement
                for k, wire in enumerate(wires):
                    qml.Rot(x[..., k] if stage == 1 else 0.4, w[k + 4 * stage], 0.3 * k, wire)
                    qml.CRY(0.9, [wire, wires[k - 1]])
            results = [ENTRIES[name](draw, next(supply)) for name in listed]
        return results[0]

    return function, wires, [name for listed in names for name in listed]
