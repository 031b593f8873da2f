"""A runner that keeps angles and their chain rule out of the compiled routines, so that both can be mended."""

import numpy as np

from ketlearn.circuit import evaluation, expressions
from ketlearn.circuit.arguments import SlopeError, check_angles, check_slopes
from ketlearn.circuit.expressions import INPUT, ON_WEIGHTS, WEIGHT, Angle, Expression
from ketlearn.circuit.operations import AMPLITUDES, Operation, with_angles
from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Pull, Runner
from ketlearn.simulate.structure import outline, symbols_used

# A central difference of the sixth order, which is right to rounding on so smooth a function.
_STEPS, _SHARES = np.array([1, -1, 2, -2, 3, -3]), np.array([45, -45, -9, 9, 1, -1]) / 60
_ROUNDINGS = 100  # a derivative within this many of 0 is 0


def is_computed(angle: Angle) -> bool:
    return isinstance(angle, Expression) and bool(angle.operands)


class Careful(Runner):
    """The circuit gets one more weight for each computed angle, with a value for each row."""

    def __init__(self, request: Request, plan: Plan) -> None:
        self.circuit = circuit = request.circuit
        self.exact, plain = request.channels is None, circuit.copy()
        self.angles: list[Angle] = []
        self.owners: list[Operation] = []
        # Equal and opposite angles share a weight, so that what cancels does so before a slope multiplies it.
        numbers: dict[str, int] = {}
        stand_ins, sources = [], []
        for op, angle in [(each, a) for each in circuit.operations for a in each.angles]:
            sign, number = 1.0, -1
            while isinstance(angle, Expression) and angle.op == "negative" and is_computed(angle.operands[0]):
                sign, angle = -sign, angle.operands[0]
            if is_computed(angle):
                number = numbers.setdefault(repr(expressions.flatten([angle])), len(numbers))
                if number == len(self.angles):
                    self.angles.append(angle)
                    self.owners.append(op)
            stand_ins.append((sign, angle))
            sources.append(number)
        self.sources, added = np.array(sources), plain.weights(len(self.angles))
        pairs = zip(stand_ins, sources, strict=True)
        plain.operations = with_angles(
            plain.operations, (a if k < 0 else sign * added[k] for (sign, a), k in pairs)
        )
        self.runner = plan(request.about(plain, request.readout))
        self.seen = symbols_used(plain, outline(plain, request.readout).angles(), WEIGHT)[circuit.n_weights :]
        self.rounding = float(np.finfo(request.dtype).eps)

    def _extended(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values = evaluation.evaluate(self.angles, inputs.real, weights)
        if not np.isfinite(values).all():
            check_angles(self.circuit, inputs, weights)
        sets = np.broadcast_to(weights, (len(inputs), weights.shape[-1]))
        return np.ascontiguousarray(np.hstack([sets, values]))

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.runner.forward(inputs, self._extended(inputs, weights))

    def error(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.runner.error(inputs, self._extended(inputs, weights))

    def vjp(self, inputs: np.ndarray, weights: np.ndarray, wrt: int) -> tuple[np.ndarray, Pull]:
        extended, count = self._extended(inputs, weights), self.circuit.n_weights
        outputs, pull_plain = self.runner.vjp(inputs, extended, wrt | ON_WEIGHTS)

        def pull(cotangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            direct, by_extended = pull_plain(cotangent)
            by_sets, by_angles = np.hsplit(by_extended, [count])
            # Noise can carry an angle to the readout from outside its light cone.
            needed = cotangent.any(axis=1, keepdims=True) & (self.seen | (by_angles != 0) & (not self.exact))
            sets = extended[:, :count]
            by_inputs, more = evaluation.pull_back(self.angles, inputs.real, sets, by_angles, wrt, needed)
            lost = ~np.isfinite(np.hstack([by_inputs, more])).all(axis=1) & np.isfinite(cotangent).all(axis=1)
            for row in np.flatnonzero(lost):
                one = slice(row, row + 1)
                own = inputs[one], extended[one], cotangent[one], by_angles[one], needed[one]
                by_inputs[one], more[one], culprits = self._at_an_edge(wrt, *own)
                if culprits:
                    suspects = np.outer(np.arange(len(inputs)) == row, np.isin(self.sources, culprits))
                    check_slopes(self.circuit, inputs, weights, (wrt,), suspects)
                    raise SlopeError(f"In row {row}, an angle has no finite derivative.", (wrt,))
            return by_inputs + direct, by_sets + more if weights.ndim == 2 else (by_sets + more).sum(axis=0)

        return outputs, pull

    def _at_an_edge(
        self,
        wrt: int,
        inputs: np.ndarray,
        extended: np.ndarray,
        cotangent: np.ndarray,
        by_angles: np.ndarray,
        needed: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """One row's chain rule where some slopes may be infinite, and the angles that make the gradient so.

        It is finite where the output is flat in those angles, as cos(sqrt(w)) is at 0. The derivative by
        such an angle is then the output's curvature times how far the angles have moved from the edge.
        """
        x, (w, values) = inputs.real, np.hsplit(extended, [self.circuit.n_weights])
        links = {
            k: [link for link in expressions.gradient(self.angles[k]) if link[0].depends & wrt]
            for k in np.flatnonzero(needed).tolist()
        }
        steep = [k for k in links if not np.isfinite(evaluation.evaluate_slopes(links[k], x, w)).all()]
        by_others = by_angles.copy()
        by_others[:, steep] = 0
        ordinary = needed & ~np.isin(np.arange(len(self.angles)), steep)
        gradients = evaluation.pull_back(self.angles, x, w, by_others, wrt, ordinary)
        for k in steep:
            unit = self._unit(k, inputs, w)
            curvatures = self._curvatures(k, unit, inputs, extended, cotangent)
            size = max(np.abs(cotangent).sum() / unit, abs(curvatures[k]) * unit)
            if abs(by_angles[0, k]) > _ROUNDINGS * self.rounding * size:
                return *gradients, [k]
            symbols = {(s.op, s.index) for s, _ in links[k]}
            linked = (j for j in steep if symbols & {(s.op, s.index) for s, _ in links[j]})
            rise = sum(curvatures[j] * _moved(self.angles[j], values[0, j], x, w) for j in linked)
            products = [(s, slope * rise) for s, slope in links[k]]
            found = evaluation.evaluate_slopes(products, np.hstack([x, x, w]), w)[0]
            if not np.isfinite(found).all():
                return *gradients, [k]
            for (s, _), part in zip(products, found, strict=True):
                gradients[s.op == WEIGHT][0, s.index] += part
        return *gradients, []

    def _unit(self, k: int, inputs: np.ndarray, weights: np.ndarray) -> float:
        """How far an angle moves before the output changes much: a radian, or the norm of its amplitudes."""
        if self.owners[k].name != AMPLITUDES:
            return 1.0
        return float(np.abs(evaluation.evaluate(self.owners[k].angles, inputs, weights)).max())

    def _curvatures(
        self, k: int, unit: float, inputs: np.ndarray, extended: np.ndarray, cotangent: np.ndarray
    ) -> np.ndarray:
        """One row's second derivatives by angle k and each other angle."""
        rows, moved, cotangents = (each.repeat(len(_STEPS), axis=0) for each in (inputs, extended, cotangent))
        step, count = unit * self.rounding ** (1 / 7) / 4, self.circuit.n_weights
        moved[:, count + k] += step * _STEPS
        return _SHARES @ self.runner.vjp(rows, moved, ON_WEIGHTS)[1](cotangents)[1][:, count:] / step


def _moved(angle: Angle, rounded: float, inputs: np.ndarray, weights: np.ndarray) -> Angle:
    """How far an angle is from its value in this row, whose inputs and weights follow the circuit's inputs."""
    count = inputs.shape[1]

    def still(leaf: Expression) -> Angle:
        return expressions.symbol(INPUT, count * (1 + (leaf.op == WEIGHT)) + leaf.index, leaf.owner)

    # Rounding may be what put the angle on the edge, as with arccos(w * 3) at w = 1 / 3.
    offset = evaluation.mended(np.full((1, 1), np.nan), [angle], inputs, weights).item() - rounded
    return angle - expressions.fold([angle], still, expressions.apply)[0] + offset * (abs(offset) > 1e-12)
