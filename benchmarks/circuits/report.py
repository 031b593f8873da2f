"""The benchmark's results as Markdown tables and a plot."""

from statistics import geometric_mean, median

from cases import CASES, HEADLINE
from matplotlib.figure import Figure

START_UP_CASE = HEADLINE[1]
LONGEST_BAR = 300  # so that a few huge ratios do not squeeze the rest
NAMES = {
    "ketlearn": "ketlearn",
    "pennylane_jax": "PennyLane + JAX",
    "tensorcircuit_fused": "TensorCircuit-NG, fused",
    "tensorcircuit_cotengra": "TensorCircuit-NG, cotengra",
    "tensorcircuit_cone": "TensorCircuit-NG, light cone",
    "mindquantum": "MindQuantum",
    "qulacs": "Qulacs",
    "lightning": "Lightning",
    "catalyst": "Catalyst",
    "qiskit_ml": "Qiskit ML",
    "isqtools": "isqtools",
}
READOUTS = {"z": "one Z", "every_z": "every Z", "probs": "probabilities", "hamiltonian": "50 terms"}


def _label(case):
    return f"{case.family.replace('_', ' ')}, {case.n} x {case.rows:,}, depth {case.layers}"


def _ms(result):
    if "seconds" not in result:
        return "failed" if result and "NotImplemented" not in result["failure"] else ""
    value = 1000 * result["seconds"]
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ratios(results):
    """For each case, its fastest peer and how many times slower that is."""
    found = {}
    for name, runs in results.items():
        ratios = {
            peer: r["seconds"] / r["beside"] for peer, r in runs.items() if {"seconds", "beside"} <= set(r)
        }
        if ratios:
            found[name] = min(ratios.items(), key=lambda item: item[1])
    return found


def _table(header, rows, left=1):
    rule = ["---"] * left + ["--:"] * (len(header) - left)
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, rule, *rows))


def tables(results):
    ratios, summary = _ratios(results), []
    for name, (peer, ratio) in ratios.items():
        case, runs = CASES[name], results[name]
        work = f"{case.work}, {case.through}"
        summary.append(
            [
                _label(case),
                READOUTS[case.readout],
                work,
                NAMES[peer],
                _ms(runs[peer]),
                _ms({"seconds": runs[peer]["beside"]}),
                f"{ratio:.1f}x",
            ]
        )
    header = ["Circuit, qubits x rows", "Readout", "Work", "Fastest peer", "Its ms", "ketlearn ms", "Ratio"]
    parts = [_table(header, summary, left=4)]
    if steps := [
        r for name, (_, r) in ratios.items() if CASES[name].work == "gradient" and CASES[name].n >= 6
    ]:
        parts.append(
            f"The {len(steps)} gradient steps on 6 to 24 qubits: geometric mean {geometric_mean(steps):.1f}x, "
            f"median {median(steps):.1f}x, least {min(steps):.1f}x; {sum(r < 10 for r in steps)} are under 10x."
        )
    every = [
        [_label(CASES[name]), *(_ms(runs.get(who, {})) for who in NAMES)] for name, runs in results.items()
    ]
    parts += ["Every time, in ms (blank: not run):", _table(["Circuit", *NAMES.values()], every)]
    if runs := results.get(START_UP_CASE.name):
        rows = [
            [NAMES[who], f"{r['first_seconds']:.1f}", f"{r['peak_mb']:,}"]
            for who, r in runs.items()
            if "seconds" in r
        ]
        parts.append(
            f"From import to the first gradient, and the process's peak memory ({_label(START_UP_CASE)}):"
        )
        parts.append(_table(["Simulator", "Seconds", "MB"], rows))
    return "\n\n".join(parts)


def plot(results):
    ratios = sorted(_ratios(results).items(), key=lambda item: item[1][1])
    figure = Figure(figsize=(8.5, 1 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    labels = [_label(CASES[name]) + " (forward)" * (CASES[name].work == "forward") for name, _ in ratios]
    bars = axes.barh(
        labels, [min(ratio, LONGEST_BAR) - 1 for _, (_, ratio) in ratios], left=1, color="#3b6ea5"
    )
    axes.bar_label(
        bars, [f" {ratio:,.{int(ratio < 10)}f}x {NAMES[peer]}" for _, (peer, ratio) in ratios], fontsize=8
    )
    axes.set(
        xscale="log", xlabel="times faster than the fastest peer of each case", ylim=(-0.6, len(ratios) - 0.4)
    )
    axes.set_xlim(1, 12 * LONGEST_BAR)
    axes.set_xticks([1, 3, 10, 30, 100, LONGEST_BAR])
    axes.grid(axis="x", color="0.85")
    axes.set_axisbelow(True)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
