"""Runs the ringtune program as a user would."""

import json
import os
import subprocess
from dataclasses import dataclass

from safetensors.numpy import load_file

from tests.support.paths import BUILD, built_program

RINGTUNE = BUILD / "ringtune"
WITH_MISHAPS = built_program("ringtune_with_mishaps")
FORKED = built_program("forked")
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none"]
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Shared memory and loopback only, which also spares the search for network cards.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    # Tests run side by side, so a rank that waits must not hold a core.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Without plug-ins, hwloc does not search for PCI devices and displays at each start.
    "HWLOC_PLUGINS_PATH": os.devnull,
}
# tests/conftest.py sets it for the tests that may use the fork server.
fork_server_group = None


def command_line(command, program=RINGTUNE, **options):
    words = [*map(str, program if isinstance(program, list) else [program]), command]
    for name, value in {"device": "cpu", **options}.items():
        if value is not None:
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return words


def through_fork_server(words, environment):
    """Each start of the program becomes a fork of one that has loaded its libraries."""
    programs = (str(RINGTUNE), str(WITH_MISHAPS))
    words = [part for word in words for part in ([FORKED, word] if str(word) in programs else [word])]
    # For the ranks that the program starts itself.
    agent = {} if "mpirun" in words else {"OMPI_MCA_orte_fork_agent": str(FORKED)}
    return words, environment | agent | {"FORK_SERVER_GROUP": fork_server_group}


def run_to_end(words, environment, **settings):
    # A preloaded library would see the server's environment first.
    if fork_server_group and "LD_PRELOAD" not in environment:
        words, environment = through_fork_server(words, environment)
    # The limit turns a hang into a failure.
    return subprocess.run(
        words,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        **settings,
    )


def execute(words, env=None):
    return run_to_end(words, {**os.environ, **MPI_ENVIRONMENT, "OMP_WAIT_POLICY": "passive", **(env or {})})


def launcher_of(ranks):
    """The words that go before a command: mpirun's when `ranks` is given."""
    return [*MPIRUN, "-np", str(ranks)] if ranks else []


def run(command, ranks=None, env=None, **options):
    return execute(launcher_of(ranks) + command_line(command, **options), env)


def read_adapter(folder):
    """Or after full fine-tuning, the model."""
    paths = folder.glob("[!r]*.safetensors")  # the reference's files are no part of it
    return {name: tensor for path in paths for name, tensor in load_file(path).items()}


@dataclass
class Result:
    """Of a training run, ours or the reference's."""

    metrics: list
    adapter: dict
    summary: dict | None = None
    log: str = ""
    evaluations: list | None = None

    def column(self, name):
        return [line[name] for line in self.metrics]


def read_result(folder, log=""):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    summary = json.loads((folder / "summary.json").read_text())
    steps, evaluations = ([line for line in lines if key in line] for key in ("loss", "eval_loss"))
    return Result(steps, read_adapter(folder), summary, log, evaluations)


def train(output_dir, **options):
    process = run("train", **{"output_dir": output_dir, "logging_steps": 1, **options})
    assert process.returncode == 0, process.stderr
    return read_result(output_dir, process.stderr)


def answers(command, **options):
    """What a command that must succeed prints: a JSON value for each line."""
    process = run(command, **options)
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


def the_error(process, status=2):
    """The one message of a run that must have failed."""
    assert process.returncode == status, process.stderr
    assert process.stderr.count("ringtune: error: ") == 1, process.stderr
    for sign_of_a_crash in ("frame #", "terminate called", "Exception raised", "Signal:", "Segmentation"):
        assert sign_of_a_crash not in process.stderr
    return process.stderr.partition("ringtune: error: ")[2]
