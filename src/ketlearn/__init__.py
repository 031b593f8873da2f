"""Quantum machine learning as scikit-learn estimators and torch modules.

Names are imported on first use, so that `import ketlearn` and `ketlearn --help` are instant.
`__init__.pyi` lists them.
"""

import lazy_loader

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _public(name)
