"""A forked run must look like a real one, or the tests that use it would check something else."""

import os
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import program
from tests.support.program import FORKED, train
from tests.support.running import is_in_state, processes_with, wait_until

# Where the stack lies differs between real starts, and a fork has its server's.
STACK = "grep stack /proc/$$/maps"
TURNS_TERM_INTO_KILL = 'trap "kill -KILL $$" TERM; echo ready; while :; do sleep 0.01; done'


@pytest.fixture
def group():
    return uuid.uuid4().hex


@pytest.fixture
def shell(group):
    def start(script, *arguments, env=None, **settings):
        return subprocess.Popen(
            [FORKED, "/bin/sh", "-c", script, "sh", *arguments],
            env={**os.environ, "FORK_SERVER_GROUP": group, **(env or {})},
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, **settings},
        )

    # The next ones find a server that others started.
    output(start("true"))
    return start


def output(process):
    return process.communicate(timeout=60)[0]


def servers(group):
    return processes_with("FORK_SERVER_GROUP", group)


def has_connected(client):
    """With a socket open, a client sleeps only to wait for its server."""
    with suppress(OSError):
        has_socket = any("socket:" in str(fd.readlink()) for fd in Path(f"/proc/{client}/fd").glob("[3-9]"))
        return has_socket and is_in_state(client, "sleeping")
    return False


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: is_in_state(pid, "stopped"), "the process's stop")


def test_a_run_has_its_clients_surroundings(shell, tmp_path):
    script = 'read -r line; echo "$line|$1|$2|$COLOUR|$LD_PRELOAD|$(pwd -P)|$PPID"; echo wrong >&2; exit 7'
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = shell(script, "two words", "", env={"COLOUR": "red"}, cwd=tmp_path, **pipes)
    expected = f"typed|two words||red||{tmp_path.resolve()}|{os.getpid()}\n"
    assert process.communicate("typed\n") == (expected, "wrong\n")
    assert process.returncode == 7


def test_a_server_is_shared_only_by_runs_that_would_start_alike(shell):
    usual = output(shell(STACK))
    assert output(shell(STACK, env={"COLOUR": "red"})) == usual
    for difference in (
        {"env": {"OMP_NUM_THREADS": "5"}},
        {"env": {"OMPI_COMM_WORLD_RANK": "1"}},
        {"umask": 7},
    ):
        assert output(shell(STACK, **difference)) not in (usual, "")


def test_a_signal_reaches_the_run_and_a_deadly_one_is_reported(shell):
    process = shell(TURNS_TERM_INTO_KILL)
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    output(process)
    assert process.returncode == -signal.SIGKILL


def test_a_signal_reaches_a_run_that_is_ahead_of_its_client(shell, group):
    wait_until(lambda: len(servers(group)) == 1, "the end of the first run's watcher")
    (server,) = servers(group)
    stop(server)
    process = shell(TURNS_TERM_INTO_KILL)
    wait_until(lambda: has_connected(process.pid), "the client's connection")
    stop(process.pid)
    os.kill(server, signal.SIGCONT)
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    process.send_signal(signal.SIGCONT)
    output(process)
    assert process.returncode == -signal.SIGKILL


def test_a_killed_client_takes_its_run_along(shell):
    process = shell("echo $$; exec sleep 600")
    run = int(process.stdout.readline())
    assert run != process.pid
    process.kill()
    wait_until(lambda: not Path(f"/proc/{run}").exists(), "the run's end")
    output(process)


@pytest.mark.parametrize("launch", [{}, {"ranks": 2}, {"nproc": 2}], ids=str)
def test_training_gives_the_bytes_of_a_real_start(launch, group, tiny, tmp_path, monkeypatch):
    def saved(group):
        monkeypatch.setattr(program, "fork_server_group", group)
        train(tmp_path / str(group), **tiny.options, **launch, max_steps=2, lora_dropout=0.1)
        return (tmp_path / str(group) / "adapter_model.safetensors").read_bytes()

    assert saved(None) == saved(group)
    assert len(servers(group)) >= launch.get("ranks", 1)
