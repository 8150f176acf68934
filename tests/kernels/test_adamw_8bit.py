"""Our 8-bit AdamW, on the CPU and through the CUDA stand-in, against bitsandbytes' on the CPU."""

from types import SimpleNamespace

import bitsandbytes as bnb
import pytest
import torch
from bitsandbytes.backends.cpu import ops as bnb_cpu

from tests.kernels.probes import LEVELS_RTOL, ProbeOutput, each_backend, quantize_exactly

COUNT = 80 * 256 + 77
BLOCKS = 81
STEPS = 10
RATE = 1e-3
WEIGHT_DECAY = 0.1


def problem(spread):
    """Parameters and each step's gradients, whose scales differ by about e^spread inside a block."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    block_scales = 0.01 * normal(BLOCKS).exp().repeat_interleave(256)[:COUNT]
    gradients = (normal(STEPS, COUNT) + 0.5 * normal(COUNT)) * block_scales * (spread * normal(COUNT)).exp()
    gradients[:3, 256:512] = 0
    return 0.02 * normal(COUNT), gradients


def run_probe(backend, parameters, gradients):
    """Our levels, and our parameters and state after each step, under bitsandbytes' names."""
    output = ProbeOutput(
        "adamw_8bit_probe", [backend, COUNT, STEPS, RATE, WEIGHT_DECAY], [parameters, gradients]
    )
    levels = output.take(torch.float32, 512)
    steps = [
        SimpleNamespace(
            parameters=output.take(torch.float32, COUNT),
            absmax1=output.take(torch.float32, BLOCKS),
            absmax2=output.take(torch.float32, BLOCKS),
            state1=output.take(torch.uint8, COUNT),
            state2=output.take(torch.uint8, COUNT),
        )
        for _ in range(STEPS)
    ]
    assert not output.rest
    return levels, steps


def run_reference(optimizer_type, parameters, gradients):
    """Yields the parameters and the state after each step."""
    parameter = torch.nn.Parameter(parameters.clone())
    optimizer = optimizer_type([parameter], lr=RATE, weight_decay=WEIGHT_DECAY)
    for gradient in gradients:
        parameter.grad = gradient.clone()
        optimizer.step()
        yield SimpleNamespace(parameters=parameter.detach(), **optimizer.state[parameter])


def quantize_moments_exactly(values, levels, scales, codes, block_size):
    codes[:], scales[:] = quantize_exactly(values, levels, block_size)
    # As with the native kernel, no second moment is rounded to zero.
    if levels[0] == 0:
        codes[(codes == 0) & (values > 0)] = 1


def update_error(actual, expected, start):
    return float((actual.parameters - expected.parameters).norm() / (expected.parameters - start).norm())


def test_levels():
    levels, _ = run_probe("cpu", *problem(0))
    expected = torch.cat([bnb.functional.create_dynamic_map(signed=signed) for signed in (True, False)])
    torch.testing.assert_close(levels, expected, rtol=LEVELS_RTOL, atol=0)


@pytest.mark.parametrize("spread", [0, 1, 2])
@each_backend
def test_ten_steps_with_the_exact_quantiser(backend, spread, monkeypatch):
    """Only the order of the float32 operations differs, which now and then tips a moment over a boundary."""
    monkeypatch.setattr(bnb_cpu, "_quant_blockwise_fp32_direct", quantize_moments_exactly)
    start, gradients = problem(spread)
    _, steps = run_probe(backend, start, gradients)
    tipped = torch.zeros(COUNT, dtype=torch.bool)
    for ours, theirs in zip(steps, run_reference(bnb.optim.AdamW8bit, start, gradients), strict=True):
        torch.testing.assert_close(
            ours.parameters[~tipped], theirs.parameters[~tipped], rtol=0, atol=5e-5 * RATE
        )
        tipped |= (ours.state1 != theirs.state1) | (ours.state2 != theirs.state2)
        assert tipped.sum() <= 8
        torch.testing.assert_close(ours.absmax1, theirs.absmax1, rtol=2e-6, atol=0)
        torch.testing.assert_close(ours.absmax2, theirs.absmax2, rtol=2e-6, atol=0)


@each_backend
def test_ten_steps_as_shipped(backend):
    """The native kernel first rounds to one of 65536 points in [-1, 1], so it picks other levels for about 1%
    of the moments. The updates then differ by 1.4e-3, where float32 moments would make it 1.1e-2."""
    start, gradients = problem(0)
    _, steps = run_probe(backend, start, gradients)
    for ours, theirs in zip(steps, run_reference(bnb.optim.AdamW8bit, start, gradients), strict=True):
        assert update_error(ours, theirs, start) < 3e-3


@pytest.mark.parametrize("spread", [1, 2])
@each_backend
def test_uneven_gradients_stay_as_near_to_float32_adamw_as_in_bitsandbytes(backend, spread):
    start, gradients = problem(spread)
    *_, exact = run_reference(torch.optim.AdamW, start, gradients)
    *_, theirs = run_reference(bnb.optim.AdamW8bit, start, gradients)
    _, steps = run_probe(backend, start, gradients)
    assert update_error(steps[-1], exact, start) <= update_error(theirs, exact, start)
