"""Quantum machine learning as scikit-learn estimators and torch modules.

Names are imported on first use, so that `import ketlearn` and `ketlearn --help` are instant.
`__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
