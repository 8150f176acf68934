"""What a task finds out about the machine that it runs on."""

import contextlib
import fcntl
import socket
import struct
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from ringtune.errors import TrainingError

_SIOCGIFADDR = 0x8915


@dataclass(frozen=True)
class Node:
    name: str
    interface: str
    address: str
    ranks: int
    mpi_version: str


def interface_of(host: str) -> tuple[str, str]:
    """The name and IPv4 address of the interface at which Spark reaches this executor."""
    with contextlib.suppress(OSError), socket.socket() as probe:
        address = socket.gethostbyname(host)
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name, address
    raise TrainingError(
        f"Spark knows this worker as {host}, which is not the IPv4 address of one of its interfaces. "
        "Set SPARK_LOCAL_IP on each worker to an address that the others can reach."
    )


def count_gpus(environment: Mapping[str, str]) -> int:
    if (visible := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA stops at the first entry that names no device, which is how -1 hides them all.
        entries = [entry.strip() for entry in visible.split(",")] + [""]
        return next(index for index, entry in enumerate(entries) if not entry or entry.startswith("-"))
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], env=environment, capture_output=True, text=True)
    except OSError:
        return 0
    return sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
