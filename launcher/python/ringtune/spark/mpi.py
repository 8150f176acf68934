"""Open MPI without ssh.

mpirun calls a launch agent for each other node, with the command that starts its daemon there. Ours only
writes that command down, for Spark to carry to the node's task.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ringtune.errors import TrainingError
from ringtune.spark.node import Node

# It may be read at any time, so it gets its name when it is whole.
_AGENT = """host=$1; shift
printf %s "$*" >"$0.$host.partial" && mv "$0.$host.partial" "$0.$host"
"""
# The ranks inherit these variables from their own node's daemon.
_RANK = 'exec "$RINGTUNE_SPARK_PYTHON" -I -S "$RINGTUNE_SPARK_SCRIPT" "$RINGTUNE_SPARK_RANK"'
_FORWARDED_SETTING = re.compile(r' --(prte|pmix)mca (\w+) (?:"[^"]*"|\S+)')


def mpirun_in(environment: Mapping[str, str]) -> str:
    return environment.get("RINGTUNE_MPIRUN") or "mpirun"


def open_mpi_version(environment: Mapping[str, str]) -> str:
    mpirun = mpirun_in(environment)
    advice = "Install openmpi-bin on every node, or name Open MPI's mpirun in RINGTUNE_MPIRUN."
    try:
        answer = subprocess.run([mpirun, "--version"], env=environment, capture_output=True, text=True)
    except OSError as error:
        raise TrainingError(f"cannot start {mpirun}: {error.strerror}. {advice}") from None
    if version := re.search(r"\((?:Open MPI|OpenRTE)\) (\S+)", answer.stdout + answer.stderr):
        return version[1]
    raise TrainingError(f"{mpirun} is not Open MPI's, which Spark needs. {advice}")


class OpenMpi:
    """One node's part in a launch."""

    def __init__(self, scratch: Path, environment: Mapping[str, str], node: Node) -> None:
        self.scratch = scratch
        self._agent = scratch / "agent"
        self._rank = scratch / "rank.json"
        self._mpirun = mpirun_in(environment)
        self._version = node.mpi_version
        self._agent.write_text(_AGENT)
        # Each rank adds a line. It is held open, since the folder goes as soon as the job has ended.
        self._started = self._rank.with_suffix(".started").open("w")

        interface = node.interface
        # Left alone, these try every interface, also those of Docker that lead nowhere.
        for_ranks = {"OMPI_MCA_btl_tcp_if_include": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
        for_daemons = {"OMPI_MCA_oob_tcp_if_include": interface, "PRTE_MCA_prte_if_include": interface}
        if "OMPI_MCA_btl_tcp_if_exclude" in environment:  # Open MPI refuses to have both
            del for_ranks["OMPI_MCA_btl_tcp_if_include"]
        if "OMPI_MCA_oob_tcp_if_exclude" in environment:
            del for_daemons["OMPI_MCA_oob_tcp_if_include"]
        if "PRTE_MCA_prte_if_exclude" in environment:
            del for_daemons["PRTE_MCA_prte_if_include"]
        self._rank_environment = {name: environment.get(name, value) for name, value in for_ranks.items()}
        self.environment = {**for_daemons, **environment, **self._launch_settings()}

    def close(self) -> None:
        self._started.close()

    def _launch_settings(self) -> dict[str, str]:
        is_old = int(self._version.partition(".")[0]) < 5
        prefix, launcher = ("OMPI_MCA_plm", "rsh") if is_old else ("PRTE_MCA_plm", "ssh")
        return {
            prefix: launcher,
            f"{prefix}_{launcher}_agent": f"/bin/sh {self._agent}",
            f"{prefix}_{launcher}_no_tree_spawn": "1",  # or daemons would launch each other
            f"{prefix}_{launcher}_pass_environ_mca_params": "0",  # each node has its own
            "TMPDIR": str(self.scratch),
            "RINGTUNE_SPARK_PYTHON": sys.executable,
            "RINGTUNE_SPARK_SCRIPT": str(Path(__file__).with_name("rank.py")),
            "RINGTUNE_SPARK_RANK": str(self._rank),
        }

    def describe_rank(self, command: Sequence[str], working_dir: Path) -> None:
        rank = {"command": command, "working_dir": str(working_dir), "environment": self._rank_environment}
        self._rank.write_text(json.dumps(rank))

    def has_started_a_rank(self) -> bool:
        return os.fstat(self._started.fileno()).st_size > 0

    def mpirun_command(self, nodes: Sequence[Node]) -> list[str]:
        hosts = self.scratch / "hosts"
        hosts.write_text("".join(f"{node.address} slots={node.ranks}\n" for node in nodes))
        return [
            self._mpirun,
            *(["--allow-run-as-root"] if os.geteuid() == 0 else []),
            *("--hostfile", str(hosts), "-np", str(sum(node.ranks for node in nodes))),
            *("--map-by", "slot", "--bind-to", "none"),
            "--leave-session-attached",  # or the daemons would detach from their tasks
            *("/bin/sh", "-c", _RANK),
        ]

    def daemon_commands(self, nodes: Sequence[Node]) -> list[str] | None:
        """Shell commands, as for ssh. None until mpirun has asked for all of them."""
        with contextlib.suppress(FileNotFoundError):
            return [Path(f"{self._agent}.{node.address}").read_text() for node in nodes]
        return None

    def own_daemon(self, command: str) -> list[str]:
        """Open MPI 5 writes the first node's settings into every daemon's command. This node's own win."""

        def unless_set_here(setting: re.Match[str]) -> str:
            return "" if f"{setting[1].upper()}_MCA_{setting[2]}" in self.environment else setting[0]

        return ["/bin/sh", "-c", _FORWARDED_SETTING.sub(unless_set_here, command)]
