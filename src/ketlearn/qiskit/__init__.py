"""Qiskit Machine Learning's classes on ketlearn's engine: import them from here, and change nothing else.

Each is a subclass of the original, which still checks the arguments and drives the optimiser. Names load on
first use, so that only `TorchConnector` needs torch.
"""

from importlib.util import find_spec

import lazy_loader

from ketlearn.errors import MissingExtraError
from ketlearn.extras import require_extra

require_extra("qiskit", "ketlearn.qiskit")
if find_spec("qiskit_machine_learning") is None:
    raise MissingExtraError(
        "ketlearn.qiskit needs Qiskit Machine Learning: pip install 'qiskit-machine-learning>=0.9.1,<0.10'."
    )

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
