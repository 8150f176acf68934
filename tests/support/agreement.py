"""What "the same result" means. Losses alone are a weak test: they barely move when a gradient is negated."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tolerance:
    loss: float
    gradient_norm: float
    tensor: float


BETWEEN_OUR_RUNS = Tolerance(loss=1e-5, gradient_norm=1e-5, tensor=1e-3)
WITH_THE_REFERENCE = Tolerance(loss=1e-4, gradient_norm=1e-4, tensor=1e-3)
# Against float32, for first gradients. The formats have 8 and 11 bits, and a few dozen roundings add up.
BFLOAT16 = Tolerance(loss=5e-3, gradient_norm=3e-2, tensor=8e-2)
FLOAT16 = Tolerance(loss=1e-3, gradient_norm=4e-3, tensor=1e-2)

# FP8 has 4 bits, and rounds both operands of each frozen product.
FP8 = Tolerance(loss=2e-2, gradient_norm=1e-1, tensor=4e-1)

# With these, AdamW's first update is -GRADIENT_GAIN times the gradient, so that a saved adapter shows it.
GRADIENT_GAIN = 1e3
SHOW_GRADIENTS = {
    "max_steps": 1,
    "adam_epsilon": 1e9,
    "learning_rate": 1e9 * GRADIENT_GAIN,
    "max_grad_norm": 0,
}


def relative_error(found, expected):
    expected = np.asarray(expected, dtype=np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def updates(result, start):
    assert result.adapter.keys() == start.keys()
    return {name: result.adapter[name].astype(np.float64) - start[name] for name in start}


def gradients(result, start):
    """Of a run with SHOW_GRADIENTS."""
    return {name: update / -GRADIENT_GAIN for name, update in updates(result, start).items()}


def assert_tensors_agree(found, expected, tolerance):
    assert found.keys() == expected.keys()
    errors = {name: relative_error(found[name], expected[name]) for name in expected}
    wrong = {name: error for name, error in errors.items() if not error <= tolerance}
    assert not wrong, f"tensors differ by more than {tolerance}: {wrong}"
    return max(errors.values())


def assert_same_result(found, expected, start, tolerance=BETWEEN_OUR_RUNS):
    """Returns the largest differences, which `pytest -rP` shows."""
    assert len(found.metrics) == len(expected.metrics) > 0
    largest = {
        "tensor": assert_tensors_agree(updates(found, start), updates(expected, start), tolerance.tensor)
    }
    for column, limit in (("loss", tolerance.loss), ("grad_norm", tolerance.gradient_norm)):
        largest[column] = max(map(relative_error, found.column(column), expected.column(column)))
        np.testing.assert_allclose(found.column(column), expected.column(column), rtol=limit, err_msg=column)
    print("largest differences:", largest)
    return largest
