"""The zoo's test accuracy with the paper's best hyperparameters, beside the paper's own.

python benchmarks/zoo_accuracy.py DATA FOLDER [--minutes N] [--model NAME] [--jobs N] [--smoke]

DATA holds published_accuracy.csv and suite/FAMILY/NAME_{train,test}.csv. Fits run cheapest first and are kept
in FOLDER, so a later run goes on from there; --minutes 0 only prints the table.
"""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command_line, row, table

import ketlearn as kl
from ketlearn.study.benchmark.fits import Fit, run_fit
from ketlearn.study.search.executor import CRASHED, run_tasks
from ketlearn.study.search.ledger import FAILED, Ledger
from ketlearn.zoo.circuits import CircuitModel
from ketlearn.zoo.kernel_machines import KernelMachine
from ketlearn.zoo.registry import CLASSES, MODELS

FLAWED = ["QuantumMetricLearner", "QuantumBoltzmannMachine", "ProjectedQuantumKernel", "WeiNet"]
UNSEEDED = ["IQPKernelClassifier", "SeparableKernelClassifier"]
SEEDS = 5
# What says least waits longest: a further seed, and a model whose published figure need not be matched.
LATER_SEED_FACTOR, FLAWED_FACTOR = 2000, 10


class SharedDraw(kl.zoo.QuantumKitchenSinks):
    """A faulty sampler, for comparison: all the shots of one call come from one random number."""

    def _shots(self, rows):
        n = self.circuit_.n_qubits
        stream = vars(self).setdefault("_stream", np.random.default_rng(self.salts_[0]))
        ones = np.sin((rows @ self.directions_.T + self.phases_).reshape(len(rows), n, -1) / 2) ** 2
        parities, draws = np.eye(n, dtype=bool), stream.random()
        for control, target in (op.qubits for op in self.circuit_.operations if op.name == "cnot"):
            parities[target] ^= parities[control]
        before, after = np.zeros((2, *ones.shape), bool)
        for q in range(n):  # invert the outcomes' cumulative distribution, one bit at a time
            flipped = np.logical_xor.reduce(before[:, parities[q]], axis=1)
            zero = np.where(flipped, ones[:, q], 1 - ones[:, q])
            after[:, q] = bit = draws > zero
            before[:, q], draws = bit ^ flipped, (draws - bit * zero) / np.where(bit, 1 - zero, zero)
        yield after.reshape(len(rows), -1)


def forms(name, setting):
    """A model's rows, as (label, run, estimator): ours, then any imitation of the published runs."""
    yield name, name, CLASSES[name](**setting)
    if name.startswith("IQP"):
        label = name + "(reentangle=False)"
        yield label, label if setting["repeats"] > 1 else name, CLASSES[name](reentangle=False, **setting)
    if name == "QuantumKitchenSinks":
        yield "SharedDraw", "SharedDraw", SharedDraw(**setting)


def published(folder):
    """`label` is a row of the printed table, and `run` the name under which its fits are kept."""
    cases, rows = pd.read_csv(folder / "published_accuracy.csv").query("not test_is_really_train"), []
    for name in MODELS.values():
        for case in cases[cases["model"] == name].to_dict("records"):
            stem = folder / "suite" / case["family"] / case["dataset"]
            if Path(f"{stem}_train.csv").exists():
                for label, run, estimator in forms(name, json.loads(case["best_hyperparams"])):
                    rows.append(case | {"stem": stem, "label": label, "run": run, "estimator": estimator})
    return pd.DataFrame(rows)


def load(stem):
    train, test = (np.loadtxt(f"{stem}_{part}.csv", delimiter=",") for part in ("train", "test"))
    return kl.datasets.Split(train[:, :-1], test[:, :-1], train[:, -1], test[:, -1])


def cost(model, n_features):
    """Roughly, the arithmetic for one row of one step."""
    if type(model) is kl.zoo.QuantumBoltzmannMachine:
        return 2 * 8**n_features
    if isinstance(model, KernelMachine) or not isinstance(model, CircuitModel) or model.takes_images:
        return 1000
    circuit = model._circuit(n_features)
    entangled = any(len(operation.qubits) > 1 for operation in circuit.operations)
    return len(circuit.operations) * 2 ** (circuit.n_qubits if entangled else 1)


def run(cases, ledger, minutes):
    queue, sets = [], {stem: load(stem) for stem in set(cases["stem"])}
    for case in cases.drop_duplicates(["run", "dataset"]).itertuples():
        work = cost(case.estimator, case.n_features) * (FLAWED_FACTOR if case.model in FLAWED else 1)
        for seed in range(1 if case.model in UNSEEDED else SEEDS):
            if (key := f"{case.run} {case.dataset} {seed}") not in ledger:
                fit = Fit(case.estimator, {}, seed, sets[case.stem], None)
                queue.append((work * (LATER_SEED_FACTOR if seed else 1), key, fit))
    end = time.monotonic() + 60 * minutes
    for key, outcome in run_tasks({key: partial(run_fit, fit) for _, key, fit in sorted(queue)}):
        outcome = outcome or {"status": FAILED, "message": CRASHED}
        ledger.add(dict(zip(("model", "dataset", "seed"), key.split(), strict=True)) | outcome | {"key": key})
        if time.monotonic() > end:
            break


def report(cases, ledger):
    fits = pd.DataFrame(ledger.values(), columns=["model", "dataset", "status", "test_acc"])
    ours = fits.groupby(["model", "dataset"]).agg(
        ours=("test_acc", "mean"), fits=("status", "size"), scored=("test_acc", "count")
    )
    cases = cases.join(ours, on=["run", "dataset"])
    table("Model", "Sets", "Fits", "Without a score", "Ours", "Paper", "Difference", "Mean gap", "Equal")
    skipped = []
    for name, rows in cases.groupby("label", sort=False):
        done = rows.dropna(subset="ours")
        if len(done):
            gaps = done["ours"] - done["test_acc_mean"]
            lost = (rows["fits"] - rows["scored"]).sum()
            row(
                f"`{name}`{' †' * (name in FLAWED)}",
                f"{len(done)} of {len(rows)}",
                f"{rows['fits'].sum():.0f}",
                f"{lost:.0f}",
                f"{done['ours'].mean():.3f}",
                f"{done['test_acc_mean'].mean():.3f}",
                f"{gaps.mean():+.3f}",
                f"{gaps.abs().mean():.3f}",
                (gaps.abs() < 1e-5).sum(),
            )
        for what, chosen in (
            ("not run", rows["fits"].isna()),
            ("no score", rows["fits"].notna() & rows["ours"].isna()),
        ):
            if chosen.any():
                skipped.append(f"- `{name}`, {what}: {listing(rows[chosen])}.")
    print("", *skipped, sep="\n")


def listing(rows):
    """Each family, with the values of its swept setting."""
    parts = []
    for family, names in rows.groupby("family")["dataset"]:
        values = sorted(kl.datasets.FAMILIES[family].index(name) + 2 for name in names)
        parts.append(f"{family} {', '.join(map(str, values))}" if family != "bars_and_stripes" else family)
    return "; ".join(parts)


def main():
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no fit after this long")
    parser.add_argument("--model", action="append", help="only these models")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    cases, ledger = published(arguments.data), Ledger(arguments.folder / "fits.jsonl")
    if arguments.model:
        cases = cases[cases["model"].isin([MODELS.get(name, name) for name in arguments.model])]
    if arguments.smoke:
        cases = cases[cases["dataset"] == "linearly_separable_2d"]
    if arguments.minutes:
        with kl.workers(n_jobs=arguments.jobs):
            run(cases, ledger, arguments.minutes)
    report(cases, ledger)


if __name__ == "__main__":
    main()
