"""No wait is silent."""

import fcntl
import re
import socket
from pathlib import Path

import pytest

from tests.support.program import MPIRUN, command_line, execute, run, the_error
from tests.support.running import Running, start, wait_until, with_faults, with_mishap

HOST = socket.gethostname()


def test_a_token_cache_that_another_job_holds(tiny, tmp_path):
    cache = {"RINGTUNE_CACHE": str(tmp_path)}
    assert run("preview", **tiny.options, env=cache).returncode == 0
    (tokens,) = tmp_path.glob("tokens/*.tokens")
    tokens.unlink()
    with tokens.with_suffix(".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with start("preview", **tiny.options, env=cache) as job:
            job.wait_for("Waiting for another process, which is tokenising")
            fcntl.flock(lock, fcntl.LOCK_UN)
            assert job.finish().returncode == 0


def test_rank_0_says_which_rank_it_waits_for(tiny, tmp_path):
    with start(
        **tiny.options, output_dir=tmp_path, max_steps=3, ranks=2, **with_mishap(1, 2, "stuck")
    ) as job:
        job.wait_for(f"waiting for rank 1 on {HOST} (CPU), which is training at step 2.")


def with_frozen_rank(rank, is_alone=False, **options):
    words = command_line("doctor", **options)
    freezing = ["env", *(f"{name}={value}" for name, value in with_faults(LINK_FAULT="frozen 0").items())]
    if is_alone:  # under a parent of its own, the others see it no more than a rank on another node
        freezing = ["sh", "-c", '"$@"; exit', "sh", *freezing]
    ranks = [["-np", "1", *(freezing if other == rank else []), *words] for other in range(3)]
    return [*MPIRUN, *ranks[0], ":", *ranks[1], ":", *ranks[2]]


@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_that_freezes_before_it_joins_is_named(rank):
    message = the_error(execute(with_frozen_rank(rank, watchdog_timeout=4)), status=1)
    assert message.startswith(f"rank {rank} on {HOST} has not joined the others")


def test_the_ranks_that_wait_for_one_that_they_cannot_see_name_themselves():
    process = execute(with_frozen_rank(1, is_alone=True, stall_timeout=6))
    assert 'A rank that no line "Ready to join" names is frozen' in the_error(process, status=1)
    assert re.findall("Ready to join: (.*)", process.stderr) == [f"ranks 0, 2 of 3 on {HOST}."]


def test_the_wait_for_ranks_to_join_is_said_even_without_a_watchdog():
    with Running(with_frozen_rank(1, watchdog_timeout=0)) as job:
        job.wait_for("Still joining the other ranks after")


def test_a_rank_sleeps_while_it_waits_for_another(endless):
    def sleeps(pid):
        return int(
            re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        )

    with start(**endless, ranks=2, **with_mishap(1, 2, "paused")) as job, job.paused():
        waiting = job.ranks()[0]
        before = sleeps(waiting)
        wait_until(lambda: sleeps(waiting) > before + 500, "the waiting rank to sleep")
