"""Qiskit Machine Learning's classes on ketlearn's engine: import them from here, and change nothing else.

Each is a subclass of the original, which still checks the arguments and drives the optimiser. Names load on
first use, so that only `TorchConnector` needs torch.
"""

import lazy_loader

from ketlearn.extras import require_extra

require_extra("qiskit-ml", "ketlearn.qiskit")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
