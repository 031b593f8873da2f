"""A support vector classifier on a quantum kernel."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from ketlearn import schema
from ketlearn.circuit.checks import positive
from ketlearn.errors import KetlearnError
from ketlearn.estimators.base import Table
from ketlearn.estimators.hardware import stored_hardware
from ketlearn.estimators.kernel import svm
from ketlearn.estimators.kernel.base import Entries, KernelModel
from ketlearn.estimators.kernel.landmarks import Landmarks
from ketlearn.estimators.kernel.trials import LEAST_GAIN, Trial
from ketlearn.estimators.selection import misses, stratified_sample
from ketlearn.estimators.validation import bad_input, is_auto
from ketlearn.kernels.bandwidth import sample_rows

LANDMARK_CALIBRATION_ROWS = 20_000
PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0)
MOST_FIVE_FOLD_ROWS, SEARCH_TOLERANCE = 500, 0.01


@dataclass(eq=False, repr=False)
class KernelClassifier(ClassifierMixin, KernelModel):
    """A support vector classifier on a quantum kernel, with calibrated probabilities.

    A circuit turns each row into a state, and the kernel says how alike two rows' states are. The rest is the
    machine of scikit-learn's `SVC`. It predicts from its support vectors alone.

    Parameters
    ----------
    kernel : FidelityKernel or ProjectedKernel, default=None
        The kernel, which keeps what it has already learned. By default, an angle map on scaled features, with
        its bandwidth chosen by cross-validation on the training rows.
    C : float or "auto", default="auto"
        The penalty on errors, as in `SVC`. "auto" is chosen along with the default kernel's bandwidth. With
        your own kernel it is 1.
    class_weight : dict or "balanced", default=None
        A weight for each label. "balanced" makes every class count the same. By default every row does.
    tol : float, default=0.001
        The tolerance at which the solver stops, as in `SVC`.
    landmarks : int, default=None
        The number of rows of a Nyström approximation, for data whose Gram matrix is too large. A classifier
        then minimises the squared hinge loss, each class against the rest.
    memory_budget : float, default=None
        The bytes that a Gram matrix may take: by default the kernel's, 2 GB. Past it, a classifier solves
        several classes pair by pair.
    align : bool or "auto", default="auto"
        Whether to train the kernel's weights, by its alignment with `y`. "auto" does so unless they are given.
    scale_features : bool or "auto", default="auto"
        Whether `AngleScaler` turns the features into angles. "auto" does so for the default kernel only.
    backend : Simulator, QiskitBackend or Mitigated, default=None
        Where the kernel runs, in place of its own back end. Setting it on a fitted model moves the predictions
        there.
    hardware : qiskit BackendV2, str or NoiseModel, default=None
        A device, its name, or `NoiseModel.from_qiskit(device)`. The default kernel is then a projected one,
        built from that device's links, and your own is placed on the device. Either is fitted on this computer,
        under the device's noise and the shots. `backend` says only where predictions run.
    n_qubits : int, default=None
        The width of that projected kernel. By default cross-validation chooses it. Without `hardware`, its
        qubits form a chain.
    recalibrate : bool, default=True
        Whether a model that is moved to other noise first runs 32 probe circuits there, and undoes the change
        of scale and bias that they show.
    random_state : int, Generator or RandomState, default=None
        Seeds the landmarks and the kernel's initial weights.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    C_ : float
        The penalty that was used.
    kernel_ : FidelityKernel or ProjectedKernel
        The fitted kernel.
    scaler_ : AngleScaler or None
        The fitted scaler, if the model scales its features.
    support_ : ndarray of shape (n_support,)
        The positions of the support vectors among the training rows.
    support_vectors_ : ndarray of shape (n_support, n_inputs)
        Those rows, as `kernel_` takes them.
    n_support_ : ndarray of shape (n_classes,) or None
        How many of them each class has. It is None with `landmarks`.
    dual_coef_ : ndarray
        The coefficients of the support vectors in the margins.
    intercept_ : ndarray
        The constants in the margins.
    sharpness_ : float
        The factor that turns margins into logits, for the probabilities.
    hardware_ : object or None
        With `hardware`, the model's place on the device: its `qubits`, `links` and `noise`, and the
        calibration's `date`.
    fitted_on_ : Simulator or None
        The simulator of the noise that the model was fitted under.
    support_readings_ : ndarray or None
        The support vectors' measured expectation values, if the model predicts from those.

    Examples
    --------
    >>> X, y = kl.datasets.quantum_labelled(100, kl.feature_maps.iqp(2), random_state=0)
    >>> model = kl.KernelClassifier(kl.FidelityKernel(kl.feature_maps.iqp(2)), C=10).fit(X[:60], y[:60])
    >>> model.score(X[60:], y[60:]) > 0.9
    True
    """

    C: float | str = "auto"
    _: KW_ONLY
    class_weight: Any = None
    tol: float = 1e-3

    def decision_function(self, X: Any) -> np.ndarray:
        """Give the scores from which classes are predicted.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one score, which is positive for `classes_[1]`. Otherwise a score for each class.
        """

        def decide(entries: np.ndarray) -> np.ndarray:
            margins = self._margins(entries)
            if len(self.classes_) == 2 or self.n_support_ is None:
                return margins[:, 0] if len(self.classes_) == 2 else margins
            votes, sums, _ = svm.tally(margins, len(self.classes_))
            return votes + sums / (3 * (np.abs(sums) + 1))  # too small to outweigh a vote

        return self._from_entries(X, decide)

    def predict(self, X: Any) -> np.ndarray:
        """Predict each row's class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        codes = self._from_entries(X, lambda entries: self._winners_and_scores(entries)[0])
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the probability of each class, calibrated on held-out margins. The largest is the predicted class's.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Give the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The logarithms, in the order of `classes_`.
        """
        scores = self._from_entries(X, lambda entries: self._winners_and_scores(entries)[1])
        return log_softmax(self.sharpness_ * scores, axis=1)

    def _margins(self, entries: np.ndarray) -> np.ndarray:
        if self.n_support_ is None:
            return super()._margins(entries)
        return svm.Machine(self.support_, self.n_support_, self.dual_coef_, self.intercept_).margins(entries)

    def _winners_and_scores(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.n_support_ is None:
            scores = _one_for_each_class(self._margins(entries))
            return scores.argmax(axis=1), scores
        votes, _, least = svm.tally(self._margins(entries), len(self.classes_))
        winners = votes.argmax(axis=1)
        # Where the contests go round in a circle, the class with most votes need not have the best margin.
        behind = np.flatnonzero(least.argmax(axis=1) != winners)
        least[behind, winners[behind]] = least[behind].max(axis=1) + 1e-9
        return winners, least

    def _table(self, X: Any, y: Any, sample_weight: Any, fresh: bool) -> Table:
        self.C_ = 1.0 if is_auto(self.C) else positive(self.C, "C", " or 'auto'")
        X, y, weights = table = self._checked(X, y, sample_weight, fresh)
        with bad_input():
            check_classification_targets(y[rows := table.counting()])
            if self.class_weight is not None:
                classes, codes = np.unique(y[rows], return_inverse=True)
                shares = compute_class_weight(
                    self.class_weight, classes=classes, y=y[rows], sample_weight=weights[rows]
                )
                if not (np.isfinite(shares).all() and (shares >= 0).all()):
                    raise KetlearnError(
                        f"class_weight must be finite and at least 0, not {self.class_weight!r}."
                    )
                weights = weights.copy()
                weights[rows] *= shares[codes]
        self.classes_ = np.unique(y[Table(X, y, weights).counting()])
        if len(self.classes_) < 2:
            raise KetlearnError(
                f"A classifier needs at least two classes, but the data has one class: "
                f"{self.classes_.tolist()[0]!r}."
            )
        return Table(X, np.searchsorted(self.classes_, y), weights)

    def _trial(self, data: Table, n_rows: int) -> Trial | None:
        sample, weights = stratified_sample(data.y, data.weights, n_rows)
        order = svm.calibration_rows(data.y[sample], len(sample))
        positions, codes, weights = sample[order], data.y[sample[order]], weights[order]
        if len(codes) < 2 * len(self.classes_):
            return None
        # A sample stands for the whole table, whose best C lies between the sample's and that for its weight.
        weights *= math.sqrt(len(codes) / len(data.y))
        penalties = np.array(PENALTIES) / weights.mean() if is_auto(self.C) else np.array([self.C_])
        return Trial(positions, lambda gram: _best_penalty(gram, codes, weights, penalties))

    def _solve(self, kernel: Entries, data: Table, landmarks: Landmarks | None) -> np.ndarray:
        (rows, codes, weights), settings = data, (self.C_, positive(self.tol, "tol"))
        if landmarks is not None:
            return self._solve_on_landmarks(data, landmarks)
        sample = svm.calibration_rows(codes)
        if self._fits(len(rows)):
            gram = self._gram(kernel, rows)
            machine, gram = svm.solve(gram, codes, weights, *settings), gram[np.ix_(sample, sample)]
        else:
            self._require_room(np.sort(np.bincount(codes))[-2:].sum())
            machine = svm.solve_by_pairs(lambda pair: kernel(rows[pair]), codes, weights, *settings)
            gram = kernel(rows[sample])
            self._judge(gram)
        self.sharpness_ = svm.held_out_sharpness(gram, codes[sample], weights[sample], *settings)
        self.n_support_: np.ndarray | None
        support, self.n_support_, self.dual_coef_, self.intercept_ = machine
        return support

    def _solve_on_landmarks(self, data: Table, landmarks: Landmarks) -> np.ndarray:
        contenders = np.arange(len(self.classes_)) if len(self.classes_) > 2 else np.array([1])
        signs = np.where(data.y == contenders[:, None], 1, -1).astype(np.int8)
        model, scores = landmarks.squared_hinge(signs, data.weights, self.C_)
        (self.dual_coef_, self.intercept_), self.n_support_ = landmarks.coefficients(model), None
        sample = sample_rows(len(data.y), LANDMARK_CALIBRATION_ROWS)
        by_class = _one_for_each_class(scores.T[sample])
        self.sharpness_ = svm.sharpness(by_class, data.y[sample], data.weights[sample])
        return landmarks.chosen


def _best_penalty(
    gram: np.ndarray, codes: np.ndarray, weights: np.ndarray, penalties: np.ndarray
) -> tuple[float, dict[str, float]]:
    """The least held-out loss, and its C. Large ones are slow, so C rises only until the loss does."""
    least, best, folds = math.inf, penalties[0], 5 if len(codes) <= MOST_FIVE_FOLD_ROWS else 3
    for step, C in enumerate(penalties):
        scores, truth, shares = svm.held_out(gram, codes, weights, C, SEARCH_TOLERANCE, folds)
        probabilities = softmax(svm.sharpness(scores, truth, shares) * scores, axis=1)
        loss = np.average(misses(probabilities, truth), weights=shares)
        if loss < least * (1 - LEAST_GAIN):
            least, best = loss, C
        elif step > 1 and loss >= least:
            break
    return least, {"C_": float(best)}


def _one_for_each_class(margins: np.ndarray) -> np.ndarray:
    return np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins


def _check_stored(model: KernelClassifier) -> None:
    count = len(model.classes_)
    shape = (1, 1) if count == 2 else (count, count)
    if model.n_support_ is not None:
        schema.expect(sum(model.n_support_.tolist()) == len(model.support_), "n_support has the wrong sum")
        shape = count - 1, count * (count - 1) // 2
    schema.expect(
        (len(model.dual_coef_), len(model.intercept_)) == shape, "the coefficients do not fit the classes"
    )


schema.declare(
    KernelClassifier,
    settings={
        "C": schema.NUMBER_FOR_FIT,
        "class_weight": schema.CLASS_WEIGHT,
        "tol": schema.NUMBER_FOR_FIT,
    },
    learned={
        "classes": schema.CLASSES,
        "C": schema.real(0, np.inf).if_present,  # version 1 had only the setting
        "n_support": schema.NONE | schema.array("classes", of="i", least=0),
        "dual_coef": schema.array(None, "support"),
        "intercept": schema.array(None),
        "sharpness": schema.POSITIVE,
    },
    finish=_check_stored,
    parts=stored_hardware,
)
