"""These tests use a GPU where there is one, and otherwise run the same kernels in Triton's interpreter."""

import os
from importlib import import_module
from importlib.util import find_spec

import pytest

if find_spec("triton") and find_spec("torch"):
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
        import_module("ketlearn.simulate.statevector.cuda.passes")  # before any test can unset it
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def device():
    """Where the runner keeps its tensors."""
    from ketlearn.simulate.statevector.cuda.device import find_device

    return find_device("cuda")
