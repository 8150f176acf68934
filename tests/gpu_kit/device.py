"""Runs ringtune on the device that the kit checks."""

import functools
import json
import os

from tests.gpu_kit.shapes import PUBLISHED_SIZES, SETTINGS, TINY_SIZES
from tests.support import program

DEVICE = os.environ["RINGTUNE_KIT_DEVICE"]
ON_GPU = DEVICE == "cuda"
SHAPES = PUBLISHED_SIZES if ON_GPU else TINY_SIZES
ROW_TOKENS = SHAPES[0].row_tokens
PLANS = {name: SETTINGS[name] for name in ("fastest", "leanest")}


def assert_on(device, ranks, count):
    kinds = [rank["device"].split()[0] for rank in ranks]
    assert kinds == ["GPU" if device == "cuda" else "CPU"] * count


def doctor(device=DEVICE, nproc=1, env=None):
    process = program.run("doctor", device=device, nproc=nproc, json=True, env=env)
    print(process.stderr, process.stdout)
    assert process.returncode == 0, process.stderr
    ranks = json.loads(process.stdout)["ranks"]
    assert_on(device, ranks, nproc)
    return ranks


@functools.cache
def default_dtype():
    return doctor()[0]["dtype"]


def train(output_dir, device=DEVICE, nproc=1, **options):
    result = program.train(output_dir, device=device, nproc=nproc, **options)
    print(f"\n{output_dir.name}:\n{result.log}")
    assert_on(device, result.summary["ranks"], nproc)
    return result


def format_bytes(count):
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def format_differences(largest):
    return ", ".join(f"{name} {error:.0e}" for name, error in largest.items())
