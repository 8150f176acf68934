"""Prints the FLOP/s of a large matrix product through torch, which on a GPU is cuBLAS's.

Usage: product_rate.py DEVICE DTYPE SIZE   It is a process of its own, so that it gives all memory back.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch


def product_seconds(left: Any, right: Any, calls: int, samples: int) -> list[float]:
    """By the fastest library that torch holds: for float32 on the CPU it has MKL, and oneDNN too."""
    result = left @ right
    ways: list[Callable[[], Any]] = [lambda: torch.matmul(left, right, out=result)]
    if (
        left.is_cpu
        and left.dim() == 2
        and left.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
    ):
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], ""))

    def sample(way: Callable[[], Any], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            way()
        result.view(-1)[0].item()  # waits for the device
        return (time.perf_counter() - start) / count

    for way in ways:
        sample(way, 1)
    return min(([sample(way, calls) for _ in range(samples)] for way in ways), key=statistics.median)


def product_rate(device: str, dtype: Any, size: int) -> float:
    # Random values: zeros draw less power and run faster.
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    calls = 100 if device == "cuda" else 2
    return 2 * size**3 / statistics.median(product_seconds(left, right.T, calls, samples=9))


if __name__ == "__main__":
    print(product_rate(sys.argv[1], getattr(torch, sys.argv[2]), int(sys.argv[3])))
