#!/usr/bin/env python3
"""Runs a command, and all that it starts, on simulated GPUs. A fault ends a process with status 70."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Card(NamedTuple):
    name: str
    capability: int
    multiprocessors: int
    threads: int  # on a multiprocessor
    shared_kib: int  # the most for a block
    memory_mib: int


CARDS = {
    "h100": Card("NVIDIA H100 80GB HBM3", 90, 132, 2048, 227, 81079),
    "a100": Card("NVIDIA A100-SXM4-40GB", 80, 108, 2048, 163, 40442),
    "l4": Card("NVIDIA L4", 89, 58, 1536, 99, 22563),
    "t4": Card("Tesla T4", 75, 40, 1024, 64, 14912),
    "v100": Card("Tesla V100-PCIE-16GB", 70, 80, 2048, 96, 16144),
}
MISHAPS = {
    "take-memory": "another process leaves only --leave-mib free",
    "stop": "nothing that is queued finishes",
    "nccl-error": "the next all-reduce fails after its call has returned",
    "illegal-access": "every call fails, as after a stray write",
    "no-pinning": "memory of the program's own cannot be pinned",
    "no-fp8-kernel": "cuBLASLt has no kernel for products in FP8",
    "wrong-products": "cuBLAS is off by 1%%",
}


def read_arguments():
    parser = argparse.ArgumentParser(prog="simulated_gpu", description=__doc__)
    add = parser.add_argument
    add("--gpu", choices=CARDS, default="h100", help="default: %(default)s")
    add("--gpus", type=int, default=1, help="on this machine; default: %(default)s")
    add("--dry", action="store_true", help="skip the arithmetic: all results are zeros")
    add("--dry-above-mib", type=int, help="skip it once a process has allocated so much")
    add(
        "--trace",
        type=lambda path: Path(path).resolve(),
        metavar="FOLDER",
        help="each process lists its work there",
    )
    add("--memory-mib", type=int, help="instead of the card's own")
    add("--driver", type=int, default=13000, help="its CUDA version; default: %(default)s")
    add("--mig", action="store_true", help="NVML refuses to list processes, as on a MIG slice")
    add("--no-virtual-memory", action="store_true", help="as on some vGPUs")
    add("--mishap", choices=MISHAPS, help="; ".join(f"{name}: {text}" for name, text in MISHAPS.items()))
    add("--after-step", type=int, default=0, help="when the mishap comes; default: at the start")
    add("--on-gpu", type=int, default=-1, help="where it comes; default: on all")
    add("--leave-mib", type=int, default=0)
    add("--failed-allocations", metavar="LIST", help="as in tests/faults/failed_allocations.h")
    add("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if not given.command:
        parser.error("name a command to run")
    if given.dry_above_mib is None:
        # A dry run computes until the program's first kernel, for its checks. Large buffers may come sooner.
        given.dry_above_mib = 256 if given.dry else 2**30
    return given


def environment(given, folder):
    chosen = {name: value for name, value in vars(given).items() if value is not None and name != "command"}
    settings = CARDS[given.gpu]._asdict() | chosen | {"folder": folder}
    libraries = Path(__file__).resolve().parent / "simulator"
    preloaded = [libraries / "libcuda.so.1", libraries / "libnvidia-ml.so.1"]
    if not all(library.exists() for library in preloaded):
        sys.exit(f"{libraries} is not built. Run `make test-programs PRESET=release`.")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("SIMULATED_GPU_")},
        **{
            f"SIMULATED_GPU_{name.upper()}": str(int(value) if isinstance(value, bool) else value)
            for name, value in settings.items()
        },
        "LD_PRELOAD": " ".join([os.environ.get("LD_PRELOAD", ""), *map(str, preloaded)]),
        "NVTX_INJECTION64_PATH": str(preloaded[0]),
        "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",  # cuDNN is not simulated
    }


def main():
    given = read_arguments()
    if given.trace:
        given.trace.mkdir(parents=True, exist_ok=True)
    # Not TMPDIR, which may be too long for a socket's name, or private to a node.
    with tempfile.TemporaryDirectory(prefix="simulated-gpu-", dir="/tmp") as folder:
        process = subprocess.Popen(given.command, env=environment(given, folder), close_fds=False)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
            signal.signal(number, lambda received, _: process.send_signal(received))
        status = process.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
