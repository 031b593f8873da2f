"""Compile the kernels for an H100, which needs no GPU, and print what each takes as JSON.

Arguments are tiles as BYTES:BITS, such as 4:12 for 4,096 amplitudes in single precision.
"""

import json
import re
import subprocess
import sys
from tempfile import NamedTemporaryFile

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ketlearn.engine.gpu.kernels import run_backwards, run_forwards
from ketlearn.engine.gpu.stages import block_shape

H100 = GPUTarget("cuda", 90, 32)


def compiled(kernel, itemsize, bits):
    options = block_shape(bits)
    constants = {name: options.pop(name) for name in ("GROUP", "SIZE")}
    types = dict.fromkeys(("state", "costate", "cosines", "sines"), f"*fp{8 * itemsize}")
    types |= {"addresses": "*i64", "members": "*i32", "shares": "*fp64", "sums": "*fp64"}
    types |= dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "i32") for name in kernel.arg_names}
    aligned = {  # as a launch finds them
        (k,): [["tt.divisibility", 16]]
        for k, parameter in enumerate(kernel.params)
        if signature[parameter.name][0] == "*" and not parameter.do_not_specialize_on_alignment
    }
    return triton.compile(ASTSource(kernel, signature, constants, aligned), H100, options)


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
    for tile in sys.argv[1:]:
        for each in (run_forwards, run_backwards):
            print(json.dumps({"tile": tile} | resources(compiled(each, *map(int, tile.split(":"))))))
