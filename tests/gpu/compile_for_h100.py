"""Compile the kernels for an H100, which needs no GPU, and print what each takes as JSON.

Each argument, such as single:14, is the precision and the qubits of a gradient step.
"""

import json
import re
import subprocess
import sys
from tempfile import NamedTemporaryFile

import torch
import triton
from triton.backends.compiler import GPUTarget

import ketlearn as kl
from ketlearn.circuit.expressions import ON_WEIGHTS
from ketlearn.simulate.statevector.cuda import device, stages


class AbsentH100:
    """All that Triton asks of a driver in order to compile."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, index):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


class CompileOnly:
    """Stands in for a kernel, and compiles it for the very arguments that it would be launched with."""

    def __init__(self, kernel, compiled):
        self.kernel, self.compiled = kernel, compiled

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            kernel = self.kernel.warmup(*arguments, grid=grid, **options)
            self.compiled[kernel.hash] = kernel

        return launch


def gradient_step(precision, qubits):
    circuit = kl.feature_maps.angle(qubits) + kl.ansatze.strongly_entangling(qubits, 3)
    f = kl.compile(
        circuit, [kl.X(q) for q in range(qubits)], kl.Simulator(precision=precision, device="cuda")
    )
    for rows in (1, 3, 16):  # Triton treats 1 and multiples of 16 specially, unless told not to
        inputs, weights = torch.ones(rows, qubits).double(), torch.ones(circuit.n_weights).double()
        outputs, pull = f.runner.executables[0].method.vjp(inputs, weights, ON_WEIGHTS)
        pull(outputs)


def resources(kernel):
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = dict(re.findall(r"([A-Z]+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "name": kernel.name,
        "target": re.search(r"\.target (\w+)", kernel.asm["ptx"])[1],
        "threads": 32 * kernel.metadata.num_warps,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared": kernel.metadata.shared,
        "shuffles": kernel.asm["ptx"].count("shfl.sync"),
        "atomics": len(re.findall(r"\b(?:atom|red)\.", kernel.asm["ptx"])),
    }


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentH100())
    device.find_device, compiled = lambda name: torch.device("cpu"), {}
    for name in ("run_forwards", "run_backwards"):
        setattr(stages, name, CompileOnly(getattr(stages, name), compiled))
    for case in sys.argv[1:]:
        precision, qubits = case.split(":")
        gradient_step(precision, int(qubits))
        for kernel in compiled.values():
            print(json.dumps({"case": case} | resources(kernel)))
        compiled.clear()
