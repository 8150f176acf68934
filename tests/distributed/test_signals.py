"""Stopping a job, and what --nproc leaves behind."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.support.program import MPI_ENVIRONMENT, command_line, read_result, run, the_error, train
from tests.support.resuming import assert_identical, checkpoints, stop_at
from tests.support.running import PATIENCE, start, wait_until, with_faults, with_mishap


@pytest.mark.parametrize(("number", "rank"), [(signal.SIGUSR1, 2), (signal.SIGTERM, 1), (signal.SIGINT, 0)])
def test_a_signal_to_any_rank_stops_all_after_that_step(tiny, tmp_path, number, rank):
    process = stop_at(
        2, tmp_path, signal=number, rank=rank, **tiny.options, max_steps=5, ranks=3, save_strategy="no"
    )
    assert process.stderr.count(f"Stopped by {number.name} after step 2 of 5") == 1
    assert checkpoints(tmp_path) == [2]
    assert read_result(tmp_path).column("step") == [1, 2]


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_signal_in_the_evaluation_before_step_1_is_told_once(tiny, tmp_path, ranks):
    job = {**tiny.options, "eval_file": tiny.data, "eval_on_start": True, "max_steps": 5, "ranks": ranks}
    process = stop_at(1, tmp_path, signal=signal.SIGTERM, **job)
    assert process.stderr.count("Stopped by SIGTERM") == 1
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "stopped"


def test_a_signal_in_the_last_step_lets_the_run_finish(tiny, tmp_path):
    result = train(tmp_path, **tiny.options, max_steps=2, **with_mishap(0, 2, "signal", signal.SIGTERM))
    assert result.summary["status"] == "completed"


@pytest.mark.parametrize(
    ("launch", "number"),
    [({"nproc": 2}, signal.SIGTERM), ({"nproc": 2}, signal.SIGINT), ({"ranks": 2}, signal.SIGUSR1)],
)
def test_the_launcher_passes_a_signal_on(endless, tmp_path, launch, number):
    with start(**endless, **launch) as job:
        job.wait_for("step 1/")
        if number == signal.SIGINT:
            os.killpg(job.process.pid, number)  # as a terminal does
        else:
            job.process.send_signal(number)
        assert job.finish().returncode == 75, job.log
        assert job.processes() == {}
    assert checkpoints(tmp_path) == [read_result(tmp_path).summary["steps"]]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_flood_of_signals_stops_a_run_as_one_does(endless, tmp_path, number):
    """Some come inside malloc. Their handler goes through the preloaded `write`, which must not allocate."""
    always_locks = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    with start(**endless, env=with_faults(STORAGE_FAULT=f"full {tmp_path}/unwritten", **always_locks)) as job:
        job.wait_for("step 1/")

        def has_ended():
            job.process.send_signal(number)
            return job.process.poll() is not None

        wait_until(has_ended, "the end", lambda: job.log, pause=0.0001)
        assert job.finish().returncode == 75, job.log
    assert checkpoints(tmp_path) == [read_result(tmp_path).summary["steps"]]


@pytest.mark.parametrize(("number", "saved"), [(signal.SIGUSR1, [1]), (signal.SIGTERM, [])])
def test_a_signal_before_the_ranks_are_up_is_not_lost(endless, tmp_path, number, saved):
    with start(**endless, nproc=2) as job:
        wait_until(lambda: len(job.processes()) > 1, "mpirun")
        job.process.send_signal(number)
        assert job.finish().returncode == 75, job.log
        assert job.log.count("Stopped by") == 1
        assert job.processes() == {}
    assert checkpoints(tmp_path) == saved


@pytest.mark.parametrize("nproc", [1, 2])
def test_a_second_ctrl_c_does_not_wait_for_the_step(endless, tmp_path, nproc):
    with start(**endless, nproc=nproc, **with_mishap(0, 2, "stuck")) as job:
        job.wait_for("stuck")

        def interrupt():
            job.process.send_signal(signal.SIGINT)
            return job.process.poll() is not None

        wait_until(interrupt, "the end")
        assert job.finish().returncode == 130, job.log
        assert "Interrupted again" in job.log
        assert job.processes() == {}


def test_a_signal_to_every_process_leaves_time_for_a_long_step(endless, tmp_path):
    with start(**endless, nproc=2, **with_mishap(0, 2, "weary", 4000)) as job:
        job.wait_for("step 1/")
        time.sleep(0.5)
        for pid in job.processes():
            os.kill(pid, signal.SIGTERM)
        assert job.finish().returncode == 75, job.log
    assert len(checkpoints(tmp_path)) == 1


@pytest.mark.parametrize(("nproc", "number"), [(1, signal.SIGHUP), (2, signal.SIGINT)])
def test_work_is_saved_when_the_terminal_or_tee_has_gone(endless, tmp_path, nproc, number):
    words = command_line("train", **endless, nproc=nproc)
    with subprocess.Popen(
        ["env", "--default-signal", *words], env=os.environ | MPI_ENVIRONMENT, stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(line.startswith(b"step 1/") for line in process.stderr)
            process.stderr.close()
            process.send_signal(number)
            assert process.wait(PATIENCE) == 75
        finally:
            process.kill()
    assert checkpoints(tmp_path) == [read_result(tmp_path).summary["steps"]]


def test_no_rank_outlives_a_killed_supervisor(endless):
    with start(**endless, nproc=2) as job:
        job.wait_for("step 1/")
        job.process.kill()
        wait_until(lambda: not job.processes(), "the ranks and mpirun to go")


def test_a_command_that_saves_nothing_just_ends(tiny):
    with start("eval", **tiny.options, eval_file=tiny.data, nproc=2, **with_mishap(0, 1, "stuck")) as job:
        job.wait_for("Plan:")
        job.process.terminate()
        assert job.finish().returncode == 128 + signal.SIGTERM
        assert job.processes() == {}


def test_lost_ranks_are_restarted_as_often_as_allowed(tiny, tmp_path):
    job = {**tiny.options, "max_steps": 12, "save_steps": 2, "lora_dropout": 0.1, "nproc": 2}
    train(tmp_path / "whole", **job)
    # Each start loses rank 1 in its fifth step, and so gains four.
    fault = with_mishap(1, 5, "signal", signal.SIGKILL)
    process = run("train", **job, **fault, max_restarts=1, output_dir=tmp_path / "few")
    assert (process.returncode, checkpoints(tmp_path / "few")) == (1, [2, 4, 6, 8])
    assert "Restart 2 of 2" in train(tmp_path / "out", **job, **fault, max_restarts=2).log
    assert_identical(tmp_path / "out", tmp_path / "whole")


def test_a_lone_rank_is_restarted_but_an_error_is_not(tiny, tmp_path):
    job = {**tiny.options, "max_steps": 4, "save_steps": 2, "max_restarts": 1}
    assert (
        "ended by signal 9"
        in train(tmp_path / "killed", **job, **with_mishap(0, 3, "signal", signal.SIGKILL)).log
    )
    process = run("train", **job, output_dir=tmp_path / "failed", **with_mishap(0, 3, "error"))
    assert "fallen off the bus" in the_error(process, status=1)
    assert "Restart" not in process.stderr


def test_a_missing_mpirun_is_named():
    assert "cannot start /nowhere" in the_error(
        run("doctor", nproc=2, env={"RINGTUNE_MPIRUN": "/nowhere"}), status=1
    )
