"""Two ranks against one. On the CPU, MPI sums the gradients in NCCL's place."""

import contextlib
import ctypes
import os
import socket
import tempfile
import time
from pathlib import Path

import pytest
import torch

from tests.gpu_kit.device import DEVICE, ON_GPU, doctor, format_differences, train
from tests.support import agreement
from tests.support.program import read_adapter, the_error
from tests.support.running import start

PIDFD_GETFD = 438
SHARE_ONE_GPU = ON_GPU and torch.cuda.device_count() == 1
ENVIRONMENT = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{tempfile.gettempdir()}/nccl-%p.log"}
ROUTE = "NCCL between two GPUs" if ON_GPU else "MPI on the CPU"
if SHARE_ONE_GPU:
    ENVIRONMENT["RINGTUNE_TEST_SHARE_GPU"] = "1"
    ROUTE = "NCCL over loopback, on one GPU"


def test_all_reduce(show):
    rate = doctor(nproc=2, env=ENVIRONMENT)[0]["all_reduce_bytes_per_second"]
    show(f"{ROUTE}: {rate / 1e9:.2f} GB/s")


def test_two_ranks_against_one(tiny, tmp_path, show):
    job = {
        **tiny.options,
        "dtype": "float32",
        "global_batch_size": 5,
        "lora_dropout": 0.1,
        "learning_rate": 2e-3,
        "max_steps": 4,
    }
    one = train(tmp_path / "one", **job)
    two = train(tmp_path / "two", **job, nproc=2, env=ENVIRONMENT)
    show(format_differences(agreement.assert_same_result(two, one, read_adapter(tiny.adapter))))


def test_two_ranks_that_shard_and_stream(tiny, tmp_path, show):
    job = {**tiny.options, "global_batch_size": 5, "learning_rate": 2e-3, "max_steps": 4, "save_steps": 2}
    job |= {"nproc": 2, "env": ENVIRONMENT, "dtype": "float16", "keep_expanded_weights": False}
    lean = {"shard_optimizer": True, "stream_weights": True}
    plain = train(tmp_path / "plain", **job)
    train(tmp_path / "lean", **job, **lean)
    resumed = train(
        tmp_path / "resumed", **job, **lean, resume_from_checkpoint=tmp_path / "lean/checkpoint-2"
    )
    assert resumed.summary["plan"]["shard_optimizer"]
    show(
        format_differences(
            agreement.assert_same_result(resumed, plain, read_adapter(tiny.adapter), agreement.FLOAT16)
        )
    )


def connections_of(pid, stack):
    """Copies of a child's connected sockets, oldest first, each with its own address and its peer's."""
    found = []
    try:
        pidfd = os.pidfd_open(pid)
    except OSError:
        return found
    stack.callback(os.close, pidfd)
    for path in sorted(Path(f"/proc/{pid}/fd").iterdir(), key=lambda path: int(path.name)):
        with contextlib.suppress(OSError):
            if not str(path.readlink()).startswith("socket:"):
                continue
            copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, pidfd, int(path.name), 0)
            if copy >= 0:
                link = stack.enter_context(socket.socket(fileno=copy))
                found.append((link, link.getsockname(), link.getpeername()))
    return found


def break_nccls_links(ranks):
    """They are all those between the two ranks but the first, which is the watchdog's."""
    with contextlib.ExitStack() as stack:
        first, second = (connections_of(ranks[rank], stack) for rank in (0, 1))
        if not first:
            pytest.skip("this kernel does not lend a child's sockets")
        far_ends = {(peer, own) for _, own, peer in first}
        _, *links = (link for link, own, peer in second if (own, peer) in far_ends)
        assert links
        for link in links:
            link.shutdown(socket.SHUT_RDWR)


def test_a_broken_link_ends_the_job_with_nccls_reason(tiny, tmp_path, show):
    if not SHARE_ONE_GPU:
        pytest.skip("only NCCL's links over loopback can be broken safely")
    job = {**tiny.options, "output_dir": tmp_path, "max_steps": 10**6, "logging_steps": 1}
    with start(**job, device=DEVICE, nproc=2, env=ENVIRONMENT) as running:
        running.wait_for("step 1/")
        break_nccls_links(running.ranks())
        broken = time.monotonic()
        message = the_error(running.finish(), status=1)
    assert message.startswith("rank ")
    assert "NCCL's all-reduce failed" in message
    show(f"after {time.monotonic() - broken:.1f} s: {message.partition('failed: ')[2][:60]}")
