"""A case on each peer at its best settings. Each returns a function from weights to the gradient or outputs.

Peers that take one row at a time get their angles and chain rule from NumPy, and one adjoint pass a row
however many outputs there are.
"""

import os

import numpy as np
from cases import excitation_generator, fixed_matrix, pauli_turns

PENNYLANE_GATES = {
    "h": "Hadamard",
    "rot": "Rot",
    "rxx": "IsingXX",
    "ryy": "IsingYY",
    "rzz": "IsingZZ",
    "toffoli": "Toffoli",
    "givens": "SingleExcitation",
    "double_excitation": "DoubleExcitation",
}


def _jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def jax_step(case, model, X, y, batched=False):
    jax = _jax()
    X, y, batched = (
        jax.numpy.asarray(X),
        jax.numpy.asarray(y),
        model if batched else jax.vmap(model, (0, None)),
    )
    if case.work == "forward":
        jitted = jax.jit(lambda W, X, y: batched(X, W))
    else:
        jitted = jax.jit(jax.grad(lambda W, X, y: ((batched(X, W) - y) ** 2).mean()))
    return lambda W: jitted(W, X, y).block_until_ready()


def _unit(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def _without_rot(case):
    """(name, qubits, angle or None), with each Rot as its three turns."""
    for name, qubits, angles in case.gates:
        names = ("rz", "ry", "rz") if name == "rot" else (name,)
        yield from ((part, qubits, angle) for part, angle in zip(names, angles or [None], strict=True))


class _Angles:
    """The angles of many rows, and the chain rule back to the weights."""

    def __init__(self, angles, X):
        self.fixed = np.stack([X[:, list(angle[0])].prod(axis=1) for angle in angles], axis=1)
        self.scales, self.offsets = (np.array([-1 if a[k] is None else a[k] for a in angles]) for k in (1, 2))

    def values(self, W):
        return self.fixed * np.append(W, 1)[self.scales] + np.append(W, 0)[self.offsets]

    def pull(self, W, by_angles):
        gradient = np.zeros(len(W) + 1)
        np.add.at(gradient, self.scales, (by_angles * self.fixed).sum(axis=0))
        np.add.at(gradient, self.offsets, by_angles.sum(axis=0))
        return gradient[:-1]


def _basis(case):
    """Fewest observables to measure, as term lists, with the matrix and constant that make the outputs."""
    if case.readout != "probs":
        return case.columns, np.eye(len(case.columns)), 0.0
    weights = np.array([[factor for factor, _ in terms] for terms in case.columns]).T
    return [[(1.0, string)] for _, string in case.columns[0][1:]], weights[1:], weights[0]


def _pennylane_gate(name):
    import pennylane as qml

    if name == "unitary":
        return lambda wires: qml.QubitUnitary(fixed_matrix(tuple(wires)), wires)
    return getattr(qml, PENNYLANE_GATES.get(name, name.upper()))


def _pennylane_observable(terms):
    import pennylane as qml

    words = {}
    for factor, string in terms:
        word = qml.pauli.PauliWord(string)
        words[word] = words.get(word, 0) + factor
    return qml.pauli.PauliSentence(words).operation()


def pennylane_jax(case, X, y, device="default.qubit"):
    import pennylane as qml

    jnp, observables = _jax().numpy, [_pennylane_observable(terms) for terms in _basis(case)[0]]

    @qml.qnode(qml.device(device, wires=case.n), interface="jax")
    def node(x, w):
        if case.amplitudes:
            qml.StatePrep(x, range(case.n), validate_norm=False)
        for name, qubits, angles in case.gates:
            _pennylane_gate(name)(*(angle.of(x, w) for angle in angles), wires=qubits)
        if case.readout == "probs":
            return qml.probs(range(min(case.n, 3)))
        return [qml.expval(observable) for observable in observables]

    return jax_step(case, lambda x, w: jnp.asarray(node(x, w)), _unit(X) if case.amplitudes else X, y)


def catalyst(case, X, y):
    """The circuit takes one vector of angles: its compiler fails on gradients beside constant arguments."""
    if case.work == "gradient" and (case.amplitudes or len(case.columns) > 1):
        raise NotImplementedError(
            "it would need one adjoint pass for each output, or cannot prepare the state"
        )
    import catalyst
    import pennylane as qml

    jnp, (observables, matrix, constant) = _jax().numpy, _basis(case)
    gates, observables = list(_without_rot(case)), [_pennylane_observable(terms) for terms in observables]
    chain = _Angles([angle for *_, angle in gates if angle], X)

    @qml.qnode(qml.device("lightning.qubit", wires=case.n), diff_method="adjoint")
    def node(angles, *state):
        supply = iter(angles)
        if state:
            qml.StatePrep(*state, range(case.n), validate_norm=False)
        for name, qubits, angle in gates:
            _pennylane_gate(name)(*([next(supply)] if angle else []), wires=qubits)
        return (
            [qml.expval(each) for each in observables] if len(observables) > 1 else qml.expval(*observables)
        )

    @qml.qjit
    def compiled(values, *states):
        @catalyst.for_loop(0, len(values), 1)
        def run_row(r, out, slopes):
            if case.work == "forward":
                return out.at[r].set(jnp.asarray(node(values[r], *(each[r] for each in states)))), slopes
            value, slope = catalyst.value_and_grad(node)(values[r])
            return out.at[r].set(value), slopes.at[r].set(slope)

        return run_row(jnp.zeros((len(values), len(observables))), jnp.zeros_like(values))

    states = [_unit(X)] if case.amplitudes else []

    def step(W):
        out, slopes = map(np.asarray, compiled(chain.values(W), *states))
        out = out @ matrix + constant
        return out if case.work == "forward" else chain.pull(W, 2 * (out - y) / y.size * slopes)

    return step


def tensorcircuit(case, X, y, contractor, optimizer=None, light_cone=False):
    import tensorcircuit as tc

    tc.set_backend("jax"), tc.set_dtype("complex128")
    tc.set_contractor(contractor, optimizer, preprocessing=True)
    jnp, (observables, matrix, constant) = _jax().numpy, _basis(case)

    def one_row(x, w):
        circuit = tc.Circuit(case.n, inputs=x + 0j if case.amplitudes else None)
        for name, qubits, angles in case.gates:
            values = [angle.of(x, w) for angle in angles]
            if name == "rot":
                circuit.u(*qubits, theta=values[1], phi=values[2], lbd=values[0])
            elif name == "unitary":
                circuit.any(*qubits, unitary=fixed_matrix(qubits))
            elif name in ("givens", "double_excitation"):
                G, half = excitation_generator(len(qubits)), values[0] / 2
                circuit.any(
                    *qubits, unitary=np.eye(len(G)) + (jnp.cos(half) - 1) * (G @ G) - 1j * jnp.sin(half) * G
                )
            else:
                getattr(circuit, name)(*qubits, **dict(zip(["theta"], values, strict=False)))
        if light_cone:
            return circuit.expectation_ps(z=[0], reuse=False, enable_lightcone=not case.amplitudes).real[None]
        state = circuit.state()
        probabilities = state.real**2 + state.imag**2

        def read(string):
            if set(string.values()) != {"Z"}:
                letters = {a.lower(): [q for q in string if string[q] == a] for a in "XYZ"}
                return circuit.expectation_ps(**letters).real
            signed = probabilities
            for q in sorted(string, reverse=True):
                halves = signed.reshape(2**q, 2, -1)
                signed = halves[:, 0] - halves[:, 1]
            return signed.sum()

        return (
            jnp.stack([sum(factor * read(string) for factor, string in terms) for terms in observables])
            @ matrix
            + constant
        )

    return jax_step(case, one_row, _unit(X) if case.amplitudes else X, y)


def tensorcircuit_fused(case, X, y):
    """This contractor merges neighbouring gates into blocks, and applies those in order."""
    return tensorcircuit(case, X, y, "plain-experimental")


def tensorcircuit_cotengra(case, X, y, light_cone=False):
    """The best order of contraction that 64 trials find. It is kept beside JAX's cache, so that it compiles once."""
    import cotengra

    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    search = cotengra.ReusableHyperOptimizer(
        directory=cache and f"{cache}-orders",
        methods=["greedy", "kahypar"],
        minimize="combo",
        max_repeats=64,
        parallel=False,
    )
    return tensorcircuit(case, X, y, "custom", search, light_cone)


def tensorcircuit_cone(case, X, y):
    """cotengra on the light cone of one Z, which forms no state vector."""
    return tensorcircuit_cotengra(case, X, y, light_cone=True)


def lightning(case, X, y, device="lightning.qubit"):
    """Tapes straight to the device, which spares the cost of a QNode."""
    import pennylane as qml

    device, config = qml.device(device, wires=case.n), qml.devices.ExecutionConfig(gradient_method="adjoint")
    config = device.setup_execution_config(config)
    gates, (observables, matrix, constant) = list(_without_rot(case)), _basis(case)
    angles = [angle for *_, angle in gates if angle]
    chain, trained = _Angles(angles, X), [k for k, angle in enumerate(angles) if angle.trained]
    slots = [None] * case.amplitudes + [angle for name, _, angle in gates if angle or name == "unitary"]
    trainable = [k for k, angle in enumerate(slots) if angle and angle.trained]  # a tape counts matrices too
    measurements = [qml.expval(_pennylane_observable(terms)) for terms in observables]
    gates = [(_pennylane_gate(name), qml.wires.Wires(qubits), angle) for name, qubits, angle in gates]
    states = _unit(X) if case.amplitudes else None

    def step(W):
        values, out = chain.values(W), np.empty(y.shape)
        by_angles = np.zeros(values.shape)
        for r, row in enumerate(values):
            supply = iter(row.tolist())
            operations = (
                [qml.StatePrep(states[r], range(case.n), validate_norm=False)] if case.amplitudes else []
            )
            operations += [
                gate(next(supply), wires) if angle else gate(wires) for gate, wires, angle in gates
            ]
            tape = qml.tape.QuantumScript(operations, measurements, trainable_params=trainable)
            if case.work == "gradient" and len(measurements) == 1:
                (value,), (slopes,) = device.execute_and_compute_derivatives([tape], config)
                by_angles[r, trained] = 2 * (value - y[r]) * np.array(slopes) / y.size
                continue
            out[r] = np.ravel(device.execute([tape], config)) @ matrix + constant
            if case.work == "gradient":
                cotangent = tuple(matrix @ (2 * (out[r] - y[r]) / y.size))
                by_angles[r, trained] = np.ravel(device.compute_vjp([tape], [cotangent], config))
        return out if case.work == "forward" else chain.pull(W, by_angles)

    return step


def qulacs(case, X, y):
    import qulacs as ql

    if case.amplitudes and case.work == "gradient":
        raise NotImplementedError("its backward pass always starts from |0>")
    n, (observables, matrix, constant) = case.n, _basis(case)
    circuit, angles, shares = ql.ParametricQuantumCircuit(n), [], []
    for name, qubits, angle in _without_rot(case):
        wires = [n - 1 - q for q in qubits]
        if name == "unitary":
            circuit.add_dense_matrix_gate(wires[::-1], fixed_matrix(qubits))
        elif not angle:
            circuit.add_gate(getattr(ql.gate, "FREDKIN" if name == "cswap" else name.upper())(*wires))
        for word, share in pauli_turns(name, len(wires)) if angle else ():
            on, letters = wires[word.count("_") :], word.lstrip("_")
            if len(on) == 1:
                getattr(circuit, f"add_parametric_R{letters.upper()}_gate")(on[0], 0)
            else:
                circuit.add_parametric_multi_Pauli_rotation_gate(on, ["_xyz".index(a) for a in letters], 0)
            angles.append(angle), shares.append(-share)  # Qulacs turns the other way
    chain, shares = _Angles(angles, X), np.array(shares)
    per_row = [k for k, angle in enumerate(angles) if angle[0]]
    state, states = ql.QuantumState(n), _unit(X).astype(complex) if case.amplitudes else None

    def observable(factors):
        total = ql.Observable(n)
        for factor, terms in zip(factors, observables, strict=True):
            for coefficient, string in terms if factor else ():
                total.add_operator(
                    factor * coefficient, " ".join(f"{a} {n - 1 - q}" for q, a in string.items())
                )
        return total

    readers = [observable(row) for row in np.eye(len(observables))]

    def step(W):
        values, out = chain.values(W) * shares, np.empty(y.shape)
        by_angles = np.zeros(values.shape)
        for r, row in enumerate(values.tolist()):
            for k in per_row if r else range(len(row)):
                circuit.set_parameter(k, row[k])
            state.load(states[r]) if case.amplitudes else state.set_zero_state()
            circuit.update_quantum_state(state)
            out[r] = np.array([reader.get_expectation_value(state) for reader in readers]) @ matrix + constant
            if case.work == "gradient":
                cotangent = matrix @ (2 * (out[r] - y[r]) / y.size)
                weighted, factor = (
                    (readers[0], cotangent[0]) if len(readers) == 1 else (observable(cotangent), 1)
                )
                by_angles[r] = factor * np.array(circuit.backprop(weighted))
        return out if case.work == "forward" else chain.pull(W, by_angles * shares)

    return step


def mindquantum(case, X, y):
    from mindquantum import Circuit, Hamiltonian, QubitOperator, Simulator
    from mindquantum.core import gates as G

    n, (observables, matrix, constant) = case.n, _basis(case)
    circuit, fed = Circuit(), []
    for name, qubits, angle in _without_rot(case):
        wires = [n - 1 - q for q in qubits]
        controls = 2 if name == "toffoli" else int(name[0] == "c")
        on = wires[controls:], wires[:controls]
        if name == "unitary":
            circuit += G.UnivMathGate("U", fixed_matrix(qubits)).on(wires[::-1])
            continue
        if not angle:
            circuit += {"h": G.H, "cz": G.Z, "cswap": G.SWAP}.get(name, G.X).on(*on)
            continue
        plain, symbol = name.lstrip("c"), f"x{len(fed)}" if angle[0] else f"w{angle[1]}"
        if name in ("givens", "double_excitation"):
            turns = pauli_turns(name, len(wires))
            piece = Circuit(
                [G.RotPauliString(word.upper(), {symbol: share}).on(wires) for word, share in turns]
            )
        else:
            piece = Circuit(
                [getattr(G, plain.upper() if len(plain) == 2 else plain.capitalize())(symbol).on(*on)]
            )
        if angle[0]:
            fed.append(angle)
            piece.as_encoder()
        circuit += piece if angle.trained else piece.no_grad()
    hamiltonians = [
        Hamiltonian(
            sum(QubitOperator(" ".join(f"{a}{n - 1 - q}" for q, a in s.items()), c) for c, s in terms)
        )
        for terms in observables
    ]
    if case.work == "forward":
        circuit.no_grad()
    simulator, order = Simulator("mqvector", n), [int(name[1:]) for name in circuit.ansatz_params_name]
    run = simulator.get_expectation_with_grad(hamiltonians, circuit, parallel_worker=2)
    chain, states = _Angles(fed, X) if fed else None, _unit(X) if case.amplitudes else None

    def from_state(state, W):
        simulator.set_qs(state)
        return run(W[order])

    def step(W):
        if case.amplitudes:
            found = [
                np.concatenate(parts)
                for parts in zip(*(from_state(state, W) for state in states), strict=True)
            ]
        else:
            found = run(chain.values(W), *([W[order]] if order else []))
        out = found[0].real @ matrix + constant
        if case.work == "forward":
            return out
        cotangent, gradient = 2 * (out - y) @ matrix.T / y.size, np.zeros(len(W))
        if order:
            gradient[order] = np.einsum("rh,rhp->p", cotangent, found[-1].real)
        return gradient + (chain.pull(W, np.einsum("rh,rhp->rp", cotangent, found[1].real)) if fed else 0)

    return step


def qiskit_ml(case, X, y):
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer.primitives import EstimatorV2
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    if case.amplitudes:
        raise NotImplementedError("it has no differentiable amplitude encoding")
    circuit, x, w = QuantumCircuit(case.n), ParameterVector("x", case.n), ParameterVector("w", case.n_weights)
    for name, qubits, angle in _without_rot(case):
        getattr(circuit, "cx" if name == "cnot" else name)(*([angle.of(x, w)] if angle else []), *qubits)
    observables = [
        SparsePauliOp.from_sparse_list([("".join(s.values()), list(s), c) for c, s in terms], case.n)
        for terms in case.columns
    ]
    network = EstimatorQNN(
        circuit=circuit,
        estimator=EstimatorV2(),
        observables=observables,
        input_params=x,
        weight_params=w,
        default_precision=0,
    )

    def step(W):
        out = network.forward(X, W)
        return (
            out
            if case.work == "forward"
            else np.einsum("rc,rcw->w", 2 * (out - y) / y.size, network.backward(X, W)[1])
        )

    return step


def isqtools(case, X, y):
    import torch
    from isqtools import IsqCircuit
    from isqtools.backend import TorchBackend

    lines, angles = [], []
    for name, qubits, angle in _without_rot(case):
        if case.amplitudes or case.readout != "z" or (angle and len(qubits) > 1):
            raise NotImplementedError("QCIS lacks this case's gates or readout")
        lines.append(
            " ".join([name.upper(), *(f"Q{q}" for q in qubits), *([f"a[{len(angles)}]"] if angle else [])])
        )
        angles += [angle] if angle else []
    program = IsqCircuit(qcis="\n".join([*lines, "M Q0"]), backend=TorchBackend(dtype=torch.complex128))
    batched = torch.vmap(
        lambda x, w: program.pauli_measure(a=[angle.of(x, w) for angle in angles]), (0, None)
    )
    X, y = torch.tensor(X), torch.tensor(y)

    def step(W):
        W = torch.tensor(W, requires_grad=case.work == "gradient")
        out = batched(X, W).reshape(y.shape)
        return (out if case.work == "forward" else torch.autograd.grad(((out - y) ** 2).mean(), W)[0]).numpy()

    return step
