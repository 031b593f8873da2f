"""Tell handwritten 3s from 6s with a support vector machine on an 8-qubit kernel.

    python examples/mnist_kernel.py [--data mnist.npz] [--figure figure.png]

Without --data (a file of `images` and `labels`), MNIST is fetched from OpenML.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import ketlearn as kl

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--data")
parser.add_argument("--figure")
options = parser.parse_args()

if options.data:
    with np.load(options.data) as file:
        images, labels = file["images"], file["labels"]
else:
    images, labels = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
chosen = np.isin(labels.astype(int), (3, 6))
images, y = images[chosen].astype(float), labels[chosen].astype(int)
X = scale(PCA(8, svd_solver="covariance_eigh").fit_transform(images))
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=42)

kernel = kl.FidelityKernel(kl.feature_maps.angle(8))
model = kl.KernelClassifier(kernel).fit(X_train, y_train)
print(kernel.explain())
for name, fitted in (("quantum kernel", model), ("classical RBF kernel", SVC().fit(X_train, y_train))):
    print(f"{name}: {np.sum(fitted.predict(X_test) == y_test)} of {len(y_test)} right")

sizes, right = np.arange(10, 101, 10), []
for size in sizes:
    first = np.concatenate([np.flatnonzero(y_train == digit)[:size] for digit in (3, 6)])
    small = SVC(kernel=kernel).fit(X_train[first], y_train[first])
    right.append(np.sum(small.predict(X_test) == y_test))
print("right with 10 to 100 rows a class:", *right)

figure, panels = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")
data, gram, regions, learning, validation, roc = panels.flat
kl.plot.data(X_test[:600], y_test[:600], features=(0, 1), ax=data).set_title("The first two components")
kl.plot.kernel_matrix(kernel(X_train[first]), ax=gram).set_title("Gram matrix: 100 3s, then 100 6s")
kl.plot.decision_regions(model, X_test[:600], y_test[:600], features=(0, 1), ax=regions).set_title(
    "Decision regions"
)
learning.plot(sizes, np.array(right) / len(y_test), "o-")
learning.set(title="Learning curve", xlabel="training rows a class", ylabel="test accuracy")
kl.plot.validation_curve(
    model, X_train[:600], y_train[:600], "kernel__bandwidth", np.geomspace(0.05, 3, 8), ax=validation
).set(title="Bandwidth, on 600 training rows", xlabel="bandwidth")
kl.plot.roc_curve(model, X_test, y_test, ax=roc).set_title("ROC on the test rows")
if options.figure:
    figure.savefig(options.figure, dpi=80)
else:
    plt.show()
