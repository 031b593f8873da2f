"""Train a two-qubit classifier on 30 points by plain gradient descent, and draw what it learns.

python examples/variational_classifier.py [figure.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification

import ketlearn as kl

X, y = make_classification(30, 2, n_redundant=0, class_sep=1.4, random_state=6)

circuit = kl.feature_maps.angle(2)
for first, second in circuit.weights(3, 2, 3):
    circuit.rot(*first, 0).rot(*second, 0).cnot(1, 0)

model = kl.VariationalClassifier(
    circuit,
    kl.Z(0),
    loss="square",
    targets=(0, 1),
    calibrate=False,
    optimizer="gd",
    learning_rate=0.01,
    max_iter=40,
    batch_size=None,
    initial_weights=3 * np.random.RandomState(10).rand(3, 2, 3),
)
untrained = clone(model).set_params(max_iter=0).fit(X, y)
model.fit(X, y)

for step, cost in enumerate(model.loss_curve_, 1):
    print(f"step {step:2}: cost {cost:.15f}")
print(f"training accuracy: {model.score(X, y):.3f}")

figure, panels = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")
data, before, after, loss, roc, confusion = panels.flat
kl.plot.data(X, y, ax=data).set_title("Data")
kl.plot.decision_regions(untrained, X, y, ax=before).set_title("Before training")
kl.plot.decision_regions(model, X, y, ax=after).set_title("After 40 steps")
kl.plot.loss_curve(model, ax=loss).set_title("Cost")
kl.plot.roc_curve(model, X, y, ax=roc).set_title("ROC on the training rows")
kl.plot.confusion_matrix(model, X, y, ax=confusion).set_title("Predictions on the training rows")
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=110)
else:
    plt.show()
