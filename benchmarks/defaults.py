"""The default models, on unscaled features, against a tuned RBF machine on standardised ones.

python benchmarks/defaults.py [--data FOLDER] [--cache FOLDER] [--smoke]

Scores are held-out accuracy, or R^2 for regression, in percent. The data folder holds tables/, csv/ and suite/;
without it, their rows are left out. Each score is kept in the cache, so a run goes on where the last one stopped;
ketlearn's are found again when its code changes. The exit status is 1 if, over the real tables and the suite,
the kernel classifier trails by more than half a point on average, or the variational one by more than 2.
"""

import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from defaults_data import tables
from harness import command_line, row, table
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import ketlearn as kl

ALLOWED = {"Kernel": 0.5, "Variational": 2.0}
NAMES = ["Tuned RBF", *ALLOWED]


def models(n_features, regression):
    grid = {"C": [0.1, 1, 10, 100, 1000], "gamma": 4.0 ** np.arange(-3, 3) / n_features}
    folds = (KFold if regression else StratifiedKFold)(5, shuffle=True, random_state=0)
    tuned = make_pipeline(StandardScaler(), GridSearchCV(SVR() if regression else SVC(), grid, cv=folds))
    if regression:
        tuned = TransformedTargetRegressor(tuned, transformer=StandardScaler())
        return tuned, kl.KernelRegressor(), kl.VariationalRegressor(random_state=0)
    return tuned, kl.KernelClassifier(), kl.VariationalClassifier(random_state=0)


def score(model, split, code):
    """`code` only tells the cache which version of the model ran."""
    return 100 * clone(model).fit(*split[:2]).score(*split[2:])


def main():
    parser = command_line(__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/ketlearn-defaults")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The least populated class")
    cached = joblib.Memory(None if arguments.smoke else arguments.cache, verbose=0).cache(score)
    code = joblib.hash([path.read_bytes() for path in sorted(Path(kl.__file__).parent.rglob("*.py"))])

    results = []
    table("Group", "Table", *NAMES, text=(0, 1))
    for group, name, seen, splits in tables(arguments.data):
        entrants = zip(models(splits[0][0].shape[1], group == "regression"), (None, code, code), strict=True)
        scores = [np.mean([cached(model, split, version) for split in splits]) for model, version in entrants]
        row(group, name, *(f"{value:.1f}" for value in scores))
        results.append((group, seen, *scores))
        if arguments.smoke:
            break

    results = pd.DataFrame(results, columns=["group", "seen", *NAMES])
    judged = results[results.group.isin(["real", "suite"])]
    table("Group", "Shaped the rules", "Tables", *NAMES, text=(0, 1))
    for (group, seen), part in results.groupby(["group", "seen"]):
        row(group, "yes" if seen else "no", len(part), *(f"{part[name].mean():.1f}" for name in NAMES))
    if len(judged):
        row("real and suite", "", len(judged), *(f"{judged[name].mean():.1f}" for name in NAMES))
    return int(any((judged[NAMES[0]] - judged[name]).mean() > most for name, most in ALLOWED.items()))


if __name__ == "__main__":
    sys.exit(main())
