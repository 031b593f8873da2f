"""A network as a torch module, without Jacobians."""

# ruff: noqa: E402
from ketlearn.extras import require_extra

require_extra("torch", "TorchConnector")

import math

import torch
from qiskit_machine_learning import connectors

from ketlearn.qiskit.network import Network
from ketlearn.torch import run


class TorchConnector(connectors.TorchConnector):
    """Qiskit Machine Learning's `TorchConnector`, with the same arguments and parameters.

    The original asks for a whole Jacobian in each backward pass. This carries only the loss's gradient back,
    and has derivatives of every order. Sparse tensors, other networks and a network's own `gradient` go the
    original way.
    """

    def forward(self, input_data: torch.Tensor | None = None) -> torch.Tensor:
        network = self.neural_network
        if self.sparse or not isinstance(network, Network) or network.runs_gradient:
            return super().forward(input_data)
        inputs = torch.zeros(0) if input_data is None else input_data
        inputs = inputs if network.input_gradients else inputs.detach()
        outputs = run(network.function, inputs, self.weight)
        if network.bins is not None:
            sums = outputs.new_zeros((*outputs.shape[:-1], math.prod(network.output_shape)))
            outputs = sums.index_add(-1, torch.as_tensor(network.bins, device=outputs.device), outputs)
        if len(network.output_shape) > 1:
            outputs = outputs.unflatten(-1, network.output_shape)
        return outputs.float()
