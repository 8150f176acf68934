"""Jobs that a test watches and disturbs while they run."""

import fcntl
import os
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.paths import built_program
from tests.support.program import MPI_ENVIRONMENT, WITH_MISHAPS, command_line, launcher_of

PATIENCE = 300  # seconds; it turns a hang into a failure


def wait_until(condition, what, details=str, pause=0.01):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}\n{details()}"
        time.sleep(pause)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def with_faults(**variables):
    """An environment for the faults of tests/faults/preloaded.cpp."""
    library = built_program("libpreloaded_faults.so")
    assert library.exists(), "the loader would only warn"
    return {"LD_PRELOAD": str(library), **variables}


def with_mishap(rank, step, kind, amount=0):
    """Options for the faults of tests/faults/mishaps.h."""
    return {"program": WITH_MISHAPS, "env": {"MISHAP": f"{rank} {step} {kind} {int(amount)}"}}


def full_pipe():
    """Its two ends. A write to it blocks until something is read."""
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1))
    return reader, writer


def processes_with(variable, value):
    """The environment of each live process that has this setting, by its id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            entries = (folder / "environ").read_bytes().decode(errors="replace").split("\0")
            if f"{variable}={value}" in entries:
                found[int(folder.name)] = dict(entry.partition("=")[::2] for entry in entries)
    return found


def is_in_state(pid, state):
    return f"({state})" in Path(f"/proc/{pid}/status").read_text()


class Running:
    """A job's processes are known by a mark in their environment, and none outlives the `with`."""

    def __init__(self, words, env=None, **streams):
        self.mark = uuid.uuid4().hex
        self.output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        environment = {**os.environ, **MPI_ENVIRONMENT, "TEST_JOB": self.mark, **(env or {})}
        self.process = subprocess.Popen(
            list(map(str, words)),
            env=environment,
            stdin=subprocess.DEVNULL,
            **{"stdout": self.output, "stderr": self.output, **streams},
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        self.output.close()

    @property
    def log(self):
        return Path(self.output.name).read_text(errors="replace")

    def processes(self):
        return processes_with("TEST_JOB", self.mark)

    def ranks(self):
        """Process ids by rank."""
        name = "OMPI_COMM_WORLD_RANK"
        return {int(variables[name]): pid for pid, variables in self.processes().items() if name in variables}

    def wait_for(self, text, times=1):
        def has_come():
            has_ended = self.process.poll() is not None
            found = self.log.count(text) >= times
            assert found or not has_ended, f"it ended without {text!r}:\n{self.log}"
            return found

        wait_until(has_come, repr(text))

    @contextmanager
    def paused(self):
        """Waits for the mishap `paused`, and lets the job go on afterwards."""

        def stopped():
            assert self.process.poll() is None, self.log
            return [pid for pid in self.processes() if is_in_state(pid, "stopped")]

        (pid,) = wait_until(stopped, "the pause")
        yield
        os.kill(pid, signal.SIGCONT)

    def finish(self):
        self.process.wait(PATIENCE)
        return subprocess.CompletedProcess(self.process.args, self.process.returncode, "", self.log)


def start(command="train", ranks=None, env=None, streams=None, **options):
    return Running(launcher_of(ranks) + command_line(command, **options), env, **(streams or {}))
