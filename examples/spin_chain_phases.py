"""Tell the two phases of an Ising chain apart from its ground states, with the convolutional ansatz.

H = -sum Z_i Z_(i+1) - h sum Y_i, on a ring, is ordered below h = 1 and disordered above. The rows are the
complex ground states themselves. Training sees only fields far from the transition.

python examples/spin_chain_phases.py [FOLDER]    saves the figure in FOLDER (default: figures)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import eigh

import ketlearn as kl

SPINS = 8
Y, Z = np.array([[0, -1j], [1j, 0]]), np.diag([1.0, -1.0])


def on_spin(matrix, k):
    return np.kron(np.kron(np.eye(2**k), matrix), np.eye(2 ** (SPINS - 1 - k)))


def ground_states(fields):
    coupling = sum(on_spin(Z, k) * on_spin(Z, (k + 1) % SPINS) for k in range(SPINS))
    transverse = sum(on_spin(Y, k) for k in range(SPINS))
    return np.array([eigh(-coupling - h * transverse, subset_by_index=(0, 0))[1][:, 0] for h in fields])


def phases(fields):
    return np.where(fields < 1, "ordered", "disordered")


def train():
    fields = np.r_[np.linspace(0.2, 0.7, 10), np.linspace(1.3, 1.8, 10)]
    circuit = kl.feature_maps.amplitude(SPINS) + kl.ansatze.qcnn(SPINS)
    model = kl.VariationalClassifier(circuit, kl.Z(0), random_state=0)
    return model.fit(ground_states(fields), phases(fields))


def main(folder):
    model, fields = train(), np.linspace(0.21, 1.79, 40)
    states = ground_states(fields)
    print(f"accuracy on {len(fields)} unseen fields: {model.score(states, phases(fields)):.3f}")

    figure, (upper, lower) = plt.subplots(2, sharex=True, layout="constrained")
    upper.plot(fields, model.predict_proba(states)[:, list(model.classes_).index("ordered")], "o-")
    upper.set(ylabel="P(ordered)")
    lower.plot(fields, kl.analysis.entanglement_entropy(states, range(SPINS // 2), base=2), "o-")
    lower.set(xlabel="field h", ylabel="half-chain entropy (bits)")
    for ax in (upper, lower):
        ax.axvline(1, color="0.6", linestyle=":")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "spin_chain_phases.png")
    print(f"figure saved in {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))
