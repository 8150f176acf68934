"""The estimate's counts, against the kit's formula for a token's work."""

import pytest

from tests.gpu_kit.shapes import PUBLISHED_SIZES, ROWS_PER_STEP
from tests.simulated_gpu import estimate


@pytest.mark.parametrize("shape", PUBLISHED_SIZES[:2], ids=lambda shape: shape.name)
def test_the_priced_work_is_the_models(shape):
    records = estimate.trace_step(shape)
    products = sum(2 * call["m"] * call["n"] * call["k"] for call in records if call["kind"] == "product")
    # Of flash attention's seven products, one is recomputed and so not necessary.
    per_product = 2 / estimate.FLASH_FORWARD_FLOPS + 5 / estimate.FLASH_BACKWARD_FLOPS
    attention = 6 * estimate.price_step(records)["attention"] / per_product
    tokens = ROWS_PER_STEP * shape.row_tokens
    assert products + attention == pytest.approx(tokens * shape.flops_per_token(), rel=2e-3)


def test_every_figure_is_called_an_estimate():
    text = estimate.describe("BART-large", estimate.price_step(estimate.trace_step(PUBLISHED_SIZES[1])), 8192)
    assert all("estimate" in line for line in text.splitlines())
