"""Can the verdict be trusted? Wins on real tables, claims on shuffled labels, and an advantage that is there.

python benchmarks/verdicts.py [tables] [mnist] [shuffled] [advantage] [--data FOLDER] [--smoke]

FOLDER holds mnist.npz and tables/, with the files named in TARGETS. Each quantum win is checked against an
RBF machine and boosting that scikit-learn's own grid search tunes, on the same splits.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command_line, row, table
from sklearn import ensemble, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import ketlearn as kl
from ketlearn.cli.tables.dataset import Choices, read_dataset
from ketlearn.cli.tables.options import Options
from ketlearn.study.data.metrics import METRICS
from ketlearn.study.data.preparation import preparation
from ketlearn.study.data.problem import problem_of

TARGETS = {
    **dict.fromkeys(
        ["abalone.csv", "breast-cancer-wisconsin.data", "cpu.with.vendor.arff", "german.csv"], "-1"
    ),
    **dict.fromkeys(["glass.data", "housing.data", "hypothyroid.arff", "iris.arff", "mammography.csv"], "-1"),
    **dict.fromkeys(["oil-spill.csv", "sonar.csv", "vote.arff"], "-1"),
    "LetterRecognition.csv": "lettr",
    "Smarket.csv": "Direction",
    "Vowel.csv": "Class",
    "economics.csv": "unemploy",
    "planets.csv": "orbital_period",
    "titanic.csv": "survived",
}
ROWS, MNIST_ROWS, SHUFFLES = 2000, 1000, 60


def independent_score(result):
    """The better of two widely tuned models, with none of ketlearn's tuning."""
    problem, classify = result.problem, result.problem.classes is not None
    scoring, weight = (
        METRICS[result.metric].scoring,
        {"class_weight": problem.class_weight} if classify else {},
    )
    machine = (
        svm.SVC(**weight) if classify else TransformedTargetRegressor(svm.SVR(), transformer=StandardScaler())
    )
    inner = "model__" if classify else "model__regressor__"
    trees = ensemble.HistGradientBoostingClassifier if classify else ensemble.HistGradientBoostingRegressor
    gammas = ["scale", *np.logspace(-2, 1.5, 8) / problem.X.shape[1]]
    searches = [
        (
            machine,
            {
                "scale": [StandardScaler(), None],
                inner + "C": [0.1, 1, 10, 100, 1000],
                inner + "gamma": gammas,
            },
        ),
        (
            trees(max_iter=300, **weight),
            {"model__max_leaf_nodes": [4, 31], "model__min_samples_leaf": [2, 20]},
        ),
    ]
    X = preparation().fit_transform(problem.X)
    tuned = (
        GridSearchCV(Pipeline([("scale", None), ("model", m)]), g, cv=3, scoring=scoring) for m, g in searches
    )
    return max(
        cross_val_score(each, X, problem.y, cv=result.splits, scoring=scoring).mean() for each in tuned
    )


def judged(name, X, y, models=None, time=False):
    """One row of the table: the default line-up, on a held-out quarter."""
    problem = problem_of(X, y, None, None, None, 0, time).sample(ROWS)
    time = False if problem.times is None else problem.times
    result = kl.compare(problem.X, problem.y, models, cv=[problem.held_out(0.25)], time=time, ablate=False)
    scores = [result.table.score[result.best(kind)] for kind in ("quantum", "classical")]
    check = f"{independent_score(result):.3f}" if result.outcome == "quantum" else ""
    wider = "yes" * any("wide search" in name for name in result.table.index)
    row(
        name,
        METRICS[result.metric].title,
        *(f"{score:.3f}" for score in scores),
        wider,
        result.outcome,
        check,
    )


def heading():
    columns = (
        "Data",
        "Metric",
        "Best quantum",
        "Best classical",
        "Wide search",
        "Outcome",
        "Independent check",
    )
    table(*columns, text=(0, 1, 4, 5))


def tables(arguments):
    heading()
    for name in ["iris.arff"] if arguments.smoke else sorted(TARGETS, key=str.lower):
        data = read_dataset(arguments.data / "tables" / name, Options(), Choices(TARGETS[name], time=True))
        judged(name, data.X, data.y, time=False if data.times is None else data.times)


def mnist(arguments):
    heading()
    with np.load(arguments.data / "mnist.npz") as file:
        images, labels = file["images"].reshape(-1, 784), file["labels"]
    pairs = [(3, 5), (4, 9), (7, 9), (2, 7), (3, 5, 8)]
    for k, digits in enumerate([*pairs, *[range(10)] * 5][: 1 if arguments.smoke else None]):
        rows = np.flatnonzero(np.isin(labels, digits))[k * MNIST_ROWS :][:MNIST_ROWS]
        judged(f"MNIST {k + 1}, {len(digits)} digits", images[rows], labels[rows])


def advantage(arguments):
    heading()
    for qubits in (4,) if arguments.smoke else (3, 4, 6):
        circuit = kl.feature_maps.zz(qubits, 2)
        X, y = kl.datasets.quantum_labelled(800, feature_map=circuit, random_state=0)
        judged(
            f"ZZ labels, {qubits} qubits", X, y, {"zz": kl.KernelClassifier(kl.FidelityKernel(circuit), C=10)}
        )


def shuffled(arguments):
    """The labels owe nothing to the features, so any win is false."""
    table("Labels", "Metric", "Runs", "Quantum wins", "Classical wins", text=(0, 1))
    runs, rows = 2 if arguments.smoke else SHUFFLES, 200

    def drifting(rng, *shape):
        return pd.DataFrame(rng.normal(size=shape)).ewm(alpha=0.1).mean().to_numpy()

    cases = {
        ("even classes", None): lambda rng: (rng.normal(size=(rows, 4)), rng.permutation(rows) % 2, False),
        ("1 row in 12 rare", None): lambda rng: (
            rng.normal(size=(rows, 4)),
            rng.permutation(rows) % 12 == 0,
            False,
        ),
        ("1 row in 12 rare", "f1"): lambda rng: (
            rng.normal(size=(rows, 4)),
            rng.permutation(rows) % 12 == 0,
            False,
        ),
        ("unrelated drifting series", None): lambda rng: (
            drifting(rng, rows, 4),
            drifting(rng, rows),
            np.arange(rows),
        ),
    }
    for (name, metric), draw in cases.items():
        outcomes = []
        for seed in range(runs):
            X, y, time = draw(np.random.default_rng(seed))
            options = {"metric": metric, "time": time, "budget": 1, "ablate": False, "random_state": seed}
            result = kl.compare(X, y, ["variational", "entangled-kernel"], baselines="linear", **options)
            outcomes.append(result.outcome)
        row(name, METRICS[result.metric].title, runs, outcomes.count("quantum"), outcomes.count("classical"))


def main():
    sections = {section.__name__: section for section in (tables, mnist, shuffled, advantage)}
    parser = command_line(__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.sections or sections:
        sections[name](arguments)


if __name__ == "__main__":
    main()
