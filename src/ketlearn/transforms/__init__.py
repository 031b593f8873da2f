"""Answering a request by way of other requests.

Each transform is called as `transform(request, plan)`. It asks `plan` for the runners of the requests that it
needs, and returns a runner that combines their results and gradients. So they stack, over any back end.
"""

from functools import partial
from typing import Protocol

from ketlearn.simulate.method import Plan
from ketlearn.simulate.request import Request
from ketlearn.simulate.runner import Runner


class Transform(Protocol):
    def __call__(self, request: Request, plan: Plan) -> Runner: ...


def stacked(*transforms: Transform, over: Plan) -> Plan:
    """The first transform gets the request, and asks the second."""
    for transform in reversed(transforms):
        over = partial(transform, plan=over)
    return over
