"""Exact simulation follows the weights to a GPU."""

import copy

import torch

from ketlearn.backends.derivatives import derived
from ketlearn.backends.function import Function
from ketlearn.backends.protocol import runner_for, settings_of


def on_device(function: Function, device: torch.device) -> Function:
    """The same function on this GPU. One with shots, noise or hardware stays where it is."""
    if (backend := settings_of(function.backend).on_device(name := str(device))) is None:
        return function

    def moved() -> Function:
        twin = copy.copy(function)
        twin.backend = backend
        twin.runner = runner_for(function.circuit, function.readout, twin.backend)
        return twin

    return derived(function, name, moved)
