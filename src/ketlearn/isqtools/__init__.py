"""isqtools' classes on ketlearn's engine: change `isqtools` to `ketlearn.isqtools` in the imports."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
