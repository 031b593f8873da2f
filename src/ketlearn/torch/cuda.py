"""Exact simulation follows the weights to a GPU."""

import copy
from dataclasses import replace

import torch

from ketlearn.backends.derivatives import derived
from ketlearn.backends.function import Function
from ketlearn.backends.protocol import runner_for
from ketlearn.backends.simulator import Simulator


def on_device(function: Function, device: torch.device) -> Function:
    """The same function on this GPU. One with shots, noise or hardware stays where it is."""
    backend, name = function.backend, str(device)
    if not isinstance(backend, Simulator) or not backend.exact or backend.device == name:
        return function

    def moved() -> Function:
        twin = copy.copy(function)
        twin.backend = replace(backend, device=name)
        twin.runner = runner_for(function.circuit, function.readout, twin.backend)
        return twin

    return derived(function, name, moved)
