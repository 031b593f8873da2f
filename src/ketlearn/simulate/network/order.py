"""Find a cheap order in which to contract tensors, two at a time. A tensor is here the mask of its indices."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from heapq import heapify, heappop, heappush
from random import Random

from ketlearn.circuit.steps import mask_of, members
from ketlearn.errors import LimitError
from ketlearn.simulate.structure import union

SWEEPS = 20, 40, 80, 160, 320  # in each round of annealing
HOT, COLD = 3, 20  # a move that takes r times the work is made with the chance 1 / r**these
WORK_PER_MOVE = 20  # a later round is tried only while the contraction takes so much for each of its moves
FIRST_HOPE, LATER_HOPE = 1000, 8  # the most that the first round may divide the work by, and the others
TOO_DEAR = "No order of contraction that it finds is cheap enough."


def cheap_tree(tensors: Sequence[int], most_work: float) -> "Tree":
    """Raises `LimitError` as soon as it seems that none takes under `most_work`."""
    chance = Random(0)
    tree = Tree(tensors, FIRST_HOPE * most_work).annealed(SWEEPS[0], chance)
    for sweeps in SWEEPS[1:]:
        if WORK_PER_MOVE * sweeps * len(tensors) < tree.work() < LATER_HOPE * most_work:
            tree = min(tree, tree.annealed(sweeps, chance), key=Tree.work)
    if tree.work() > most_work:
        raise LimitError(TOO_DEAR)
    return tree


class Tree:
    """Its first nodes are the tensors, and each later one is the contraction of its `pairs`. The last is the root."""

    def __init__(self, tensors: Sequence[int], most_work: float) -> None:
        """Sum over one index after another: always the one that meets the fewest others."""
        self.indices, self.pairs = list(tensors), dict[int, tuple[int, int]]()
        self._holders = holders = defaultdict[int, set[int]](set)
        for node, mask in enumerate(tensors):
            for index in members(mask):
                holders[index].add(node)
        heapify(queue := [(self._degree(index), index) for index in holders])
        while queue:
            degree, index = heappop(queue)
            if degree and degree == self._degree(index):
                if 1 << degree > most_work:
                    raise LimitError(TOO_DEAR)
                for other in members(self.indices[self._join(holders[index])]):
                    heappush(queue, (self._degree(other), other))
        self._join({node for node, mask in enumerate(self.indices) if not mask})

    def _degree(self, index: int) -> int:
        return union(self.indices[node] for node in self._holders[index]).bit_count()

    def _join(self, nodes: set[int]) -> int:
        node, *rest = sorted(nodes, key=lambda node: (self.indices[node].bit_count(), node))
        for other in rest:
            held, new = members(self.indices[node] | self.indices[other]), len(self.indices)
            for index in held:
                (holders := self._holders[index]).difference_update((node, other))
                if holders:
                    holders.add(new)
            self.indices.append(mask_of(index for index in held if self._holders[index]))
            self.pairs[new], node = (node, other), new
        return node

    def work(self) -> int:
        """The complex multiply-adds, and the entries that are written."""
        indices = self.indices
        return sum(
            (1 << (indices[a] | indices[b]).bit_count()) + (1 << indices[node].bit_count())
            for node, (a, b) in self.pairs.items()
        )

    def annealed(self, sweeps: int, chance: Random) -> "Tree":
        """Try (a c) b in place of (a b) c all over the tree, again and again."""
        tree, draw = copy(self), chance.random
        tree.indices, tree.pairs = indices, pairs = list(self.indices), dict(self.pairs)
        for sweep in range(sweeps):
            coldness = HOT + (COLD - HOT) * sweep / sweeps
            for node, (inner, c) in pairs.items():
                if inner not in pairs or (c in pairs and draw() < 0.5):
                    inner, c = c, inner
                if inner not in pairs:
                    continue
                a, b = pairs[inner][:: 1 if draw() < 0.5 else -1]
                of_a, of_b, of_c, was = indices[a], indices[b], indices[c], indices[inner]
                now = (of_a | of_c) & (of_b | indices[node])
                old = 2 ** (of_a | of_b).bit_count() + 2 ** (was | of_c).bit_count() + 2 ** was.bit_count()
                new = 2 ** (of_a | of_c).bit_count() + 2 ** (now | of_b).bit_count() + 2 ** now.bit_count()
                if new <= old or draw() < (old / new) ** coldness:
                    indices[inner], pairs[inner], pairs[node] = now, (a, c), (inner, b)
        return tree

    def in_order(self) -> Iterator[int]:
        """The contractions, each right after its larger operand, which is then still in the cache."""
        order, pending = [], [len(self.indices) - 1]
        while pending:
            if (node := pending.pop()) in self.pairs:
                order.append(node)
                pending += sorted(self.pairs[node], key=lambda each: self.indices[each].bit_count())
        return reversed(order)
