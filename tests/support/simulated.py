"""Runs ringtune on the simulated GPU, and reads what it asked of it."""

import json
import re
import sys

import pytest

from tests.simulated_gpu.launch import CARDS
from tests.support.paths import BUILD, built_program
from tests.support.program import RINGTUNE

SIMULATED_GPU = built_program("simulated_gpu")
FAULT_STATUS = 70
LAUNCHING = {"kernel", "operator", "product", "copy", "memset"}


def built_architectures():
    listed = re.search(r"kArchitectures\{(.*)\}", (BUILD / "generated/build_info.h").read_text())[1]
    return [int(code) for code in listed.split(",") if code]


def simulator(gpu="h100", **flags):
    """The words that go before a command. The flags are those of `simulated_gpu --help`."""
    if not any(code <= CARDS[gpu].capability for code in built_architectures()):
        pytest.skip(f"this build has no code for the {gpu}: use PRESET=release")
    # It needs only the standard library, and a python3 from the PATH may be a slow shim.
    words = [sys.executable, "-S", SIMULATED_GPU, f"--gpu={gpu}"]
    for name, value in flags.items():
        words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return words


def on_gpu(gpu="h100", **flags):
    """Options for `run` and `train`. With several `gpus` the program starts a rank on each."""
    return {"program": [*simulator(gpu, **flags), RINGTUNE], "device": "cuda"}


def read_traces(folder):
    """Each process's records, in the order of their ranks."""
    traces = [list(map(json.loads, path.read_text().splitlines())) for path in folder.glob("*.jsonl")]
    return sorted(traces, key=lambda trace: trace[0]["rank"])


def last_step(trace, ending="l2_norm"):
    """All from one step's last kernel to the next's, so that what lies between steps counts too."""
    *_, before, last = (index for index, record in enumerate(trace) if record["name"] == ending)
    return trace[before + 1 : last + 1]


def waits(records):
    return [record["name"] for record in records if record["kind"] == "wait"]
