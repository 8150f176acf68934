"""What the comparisons with bitsandbytes share. A probe is a program that runs our ops on raw arrays."""

import subprocess

import pytest
import torch

from tests.support.paths import built_program

each_backend = pytest.mark.parametrize("backend", ["cpu", "stand_in"])

# For the 8-bit levels. Without fused multiply-adds, torch.linspace itself rounds some points the other way.
LEVELS_RTOL = 2**-22 if torch.backends.cpu.get_cpu_capability() == "DEFAULT" else 0


class ProbeOutput:
    """Runs a probe on the tensors' bytes, and hands out the arrays that it wrote, in their order."""

    def __init__(self, program, arguments, tensors):
        command = [built_program(program), *map(str, arguments)]
        raw = b"".join(tensor.view(torch.uint8).numpy().tobytes() for tensor in tensors)
        self.rest = bytearray(subprocess.run(command, input=raw, stdout=subprocess.PIPE, check=True).stdout)

    def take(self, dtype, length):
        part = torch.frombuffer(self.rest[: length * dtype.itemsize], dtype=dtype)
        del self.rest[: part.nbytes]
        return part


def quantize_exactly(values, levels, block_size):
    """bitsandbytes' exact 8-bit quantiser. The native CPU kernel hides it, so ask for it by its key."""
    quantize = torch.ops.bitsandbytes.quantize_blockwise.default
    return quantize._op_dk(torch.DispatchKey.CompositeExplicitAutograd, values, levels, block_size)
