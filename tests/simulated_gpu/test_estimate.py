"""The estimate's counts, against the kit's formula for a token's work."""

import pytest

from tests.gpu_kit.shapes import PUBLISHED_SIZES, ROWS_PER_STEP
from tests.simulated_gpu import estimate


@pytest.mark.parametrize("shape", PUBLISHED_SIZES[:2], ids=lambda shape: shape.name)
def test_the_priced_work_is_the_models(shape):
    # Expanded weights would join LoRA, whose B then has zeros between its blocks.
    records = estimate.trace_step(shape, keep_expanded_weights=False)
    products = sum(2 * call["m"] * call["n"] * call["k"] for call in records if call["kind"] == "product")
    # Of flash attention's seven products, one is recomputed and so not necessary.
    per_product = 2 / estimate.FLASH_FORWARD_FLOPS + 5 / estimate.FLASH_BACKWARD_FLOPS
    attention = 6 * estimate.price_step(records)["attention"] / per_product
    tokens = ROWS_PER_STEP * shape.row_tokens
    assert products + attention == pytest.approx(tokens * shape.flops_per_token(), rel=2e-3)


def test_every_figure_is_called_an_estimate():
    text = estimate.describe("BART-large", estimate.price_step(estimate.trace_step(PUBLISHED_SIZES[1])), 8192)
    assert all("estimate" in line for line in text.splitlines())


def test_a_copy_is_waited_for_only_as_far_as_the_work_does_not_hide_it():
    def event(name, number, computes):
        return {"kind": "event", "name": name, "event": number, "is_default_stream": computes}

    def fetch_beside(seconds):
        copy = {"kind": "copy", "name": "", "bytes": 3 * estimate.LINK_BYTES, "is_default_stream": False}
        work = {"kind": "kernel", "name": "rope", "bytes": seconds * estimate.KERNEL_BYTES}
        return [
            event("record", 1, True),
            event("await", 1, False),
            copy,
            event("record", 2, False),
            work,
            event("await", 2, True),
        ]

    assert estimate.waits_for_the_link(fetch_beside(5) + fetch_beside(1)) == pytest.approx(2, rel=1e-4)
