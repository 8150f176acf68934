"""Our NF4 kernels, on the CPU and through the CUDA stand-in, against bitsandbytes."""

from types import SimpleNamespace

import pytest
import torch
from bitsandbytes import functional as bnb

from tests.kernels.probes import LEVELS_RTOL, ProbeOutput, each_backend, quantize_exactly
from tests.support import reference

DTYPES = ["float32", "bfloat16", "float16"]
# Around a byte, a block of 64 and a group of 256 blocks; then blocks that cross rows, and a real layer.
SHAPES = [(1, 1), (1, 31), (1, 63), (1, 64), (1, 65), (3, 43), (128, 128), (5, 3277), (129, 386), (192, 576)]


def weights_of(shape, dtype):
    """Rows of different scale, and where there is room, a block of zeros."""
    generator = torch.Generator().manual_seed(shape[0] * shape[1])
    weights = 0.02 * torch.randn(shape, generator=generator)
    weights *= torch.randn(shape[0], 1, generator=generator).exp()
    weights.view(-1)[192:256] = 0
    return weights.to(getattr(torch, dtype))


def run_probe(backend, weights, offset=0.0):
    count = weights.numel()
    blocks = -(-count // 64)
    dtype = str(weights.dtype).removeprefix("torch.")
    output = ProbeOutput("nf4_probe", [backend, dtype, count, float(offset).hex()], [weights])
    parts = SimpleNamespace(
        levels=output.take(torch.float32, 16),
        scale_levels=output.take(torch.float32, 256),
        codes=output.take(torch.uint8, -(-count // 2)),
        scales=output.take(torch.float32, blocks),
        scale_codes=output.take(torch.uint8, blocks),
        group_scales=output.take(torch.float32, -(-blocks // 256)),
        expanded=output.take(weights.dtype, count),
        expanded_nested=output.take(weights.dtype, count),
    )
    assert not output.rest
    return parts


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs.flatten(), rtol=0, atol=0)


def test_tables():
    ours = run_probe("cpu", torch.ones(1))
    assert_equal(ours.levels, bnb.get_4bit_type("nf4", device="cpu"))
    torch.testing.assert_close(ours.scale_levels, bnb.create_dynamic_map(), rtol=LEVELS_RTOL, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@each_backend
def test_plain_quantisation(backend, shape, dtype):
    weights = weights_of(shape, dtype)
    codes, state = bnb.quantize_4bit(weights, quant_type="nf4")
    ours = run_probe(backend, weights)
    assert_equal(ours.codes, codes)
    assert_equal(ours.scales, state.absmax)
    assert_equal(ours.expanded, bnb.dequantize_4bit(codes, state))


@pytest.mark.parametrize("width", [32, 96, 160])
@each_backend
def test_rows_that_end_in_half_a_block(backend, width):
    reference.dequantise_across_rows()
    weights = weights_of((42, width), "float32")
    expected = bnb.dequantize_4bit(*bnb.quantize_4bit(weights, quant_type="nf4"))
    assert_equal(run_probe(backend, weights).expanded, expected)


@pytest.mark.parametrize("scale", [1.0, 3.0, 0.0137])
@each_backend
def test_values_on_and_beside_each_boundary(backend, scale):
    levels = bnb.get_4bit_type("nf4", device="cpu")
    boundaries = (levels[:-1] + levels[1:]) / 2 * scale
    below, above = (boundaries.nextafter(torch.tensor(side)) for side in (-9.0, 9.0))
    weights = torch.cat([below, boundaries, above, torch.full((19,), scale)])
    codes, _ = bnb.quantize_4bit(weights, quant_type="nf4")
    assert_equal(run_probe(backend, weights).codes, codes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES[4:], ids=str)
@each_backend
def test_double_quantisation(backend, shape, dtype):
    weights = weights_of(shape, dtype)
    codes, state = bnb.quantize_4bit(weights, quant_type="nf4", compress_statistics=True)
    ours = run_probe(backend, weights, state.offset)
    assert_equal(ours.codes, codes)
    assert_equal(ours.group_scales, state.state2.absmax)

    centred = ours.scales - state.offset
    assert_equal(ours.scale_codes, quantize_exactly(centred, ours.scale_levels, 256)[0])

    # The native kernel first rounds to one of 65536 points in [-1, 1]. So it picks another level only for a
    # value within half of that spacing of a boundary, and its level is never nearer than ours.
    wanted = centred / ours.group_scales.repeat_interleave(256)[: len(centred)]
    our_error, native_error = (
        (ours.scale_levels[chosen.long()] - wanted).abs() for chosen in (ours.scale_codes, state.absmax)
    )
    assert (native_error - our_error).min() >= -1e-7
    assert (native_error - our_error).max() <= 2 / 65535

    state.absmax = ours.scale_codes
    state.state2.code = ours.scale_levels
    assert_equal(ours.expanded_nested, bnb.dequantize_4bit(codes, state))
