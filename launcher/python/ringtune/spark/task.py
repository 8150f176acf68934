"""A barrier task. The first runs mpirun, and each of the others one of its daemons."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ringtune.errors import TrainingError, error_of_run, last_words
from ringtune.process import GuardedProcess, scratch_folder
from ringtune.spark.job import Job, Outcome
from ringtune.spark.mpi import OpenMpi, open_mpi_version
from ringtune.spark.node import Node, count_gpus, interface_of
from ringtune.spark.progress import Invitation, Sender

if TYPE_CHECKING:
    from pyspark import BarrierTaskContext

_START_SECONDS = 120
_STORAGE_SECONDS = 10  # for a network file system's caches
_MPIRUN_FAILURE_SECONDS = 10
# Spark hands a task's exception to the driver only as text, inside two stack traces.
_FAULT = re.compile(r'\{"ringtune_fault": .*')


@dataclasses.dataclass(frozen=True)
class Report:
    outcome: Outcome | None  # from the first task
    unsent_output: str | None  # from one that could not reach the driver


def run_task(job: Job, invitation: Invitation, keeps_thread_count: bool) -> Report:
    """Raises on any failure, which makes Spark end the other tasks."""
    from pyspark import BarrierTaskContext

    try:
        with contextlib.closing(Sender(invitation)) as sender:
            return _Task(BarrierTaskContext.get(), job, sender).run(keeps_thread_count)
    except TrainingError as error:
        message = str(error) if error.status is not None else f"worker {socket.gethostname()}: {error}"
        raise RuntimeError(json.dumps({"ringtune_fault": message, "status": error.status})) from None


def fault_in(spark_error: str) -> TrainingError | None:
    for match in _FAULT.finditer(spark_error):
        with contextlib.suppress(ValueError):
            fault = json.JSONDecoder().raw_decode(match[0])[0]
            return TrainingError(fault["ringtune_fault"], fault["status"])
    return None


def check_nodes(nodes: Sequence[Node]) -> None:
    for index, node in enumerate(nodes):
        # Open MPI would take them for one node, and run all ranks under one task.
        if any(node.name == other.name or node.address == other.address for other in nodes[:index]):
            raise TrainingError(
                f"two of the {len(nodes)} tasks landed on {node.name} ({node.address}), but each needs a "
                "machine of its own. Run one executor on each machine, and wait for other Spark jobs to end."
            )
        if node.mpi_version != nodes[0].mpi_version:
            raise TrainingError(
                f"{nodes[0].name} has Open MPI {nodes[0].mpi_version}, and {node.name} has "
                f"{node.mpi_version}. Install the same on every node."
            )


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


class _Task:
    def __init__(self, context: BarrierTaskContext, job: Job, sender: Sender) -> None:
        self._context = context
        self._index = context.partitionId()
        self._job = job
        self._sender = sender

    def run(self, keeps_thread_count: bool) -> Report:
        self._check_storage()
        environment = self._environment(keeps_thread_count)
        own = json.dumps(dataclasses.asdict(self._own_node(environment)))
        nodes = [Node(**json.loads(text)) for text in self._context.allGather(own)]
        check_nodes(nodes)

        output = self._lead(nodes, environment) if self._index == 0 else self._follow(nodes, environment)
        outcome = Outcome.read(self._job.output_dir) if self._index == 0 else None
        return Report(outcome, None if self._sender.lifeline else output)

    def _check_storage(self) -> None:
        job = self._job
        is_needed = self._index == 0 or job.has_staged_rows
        if is_needed and not wait_until(lambda: os.access(job.staging_dir, os.F_OK), _STORAGE_SECONDS):
            raise TrainingError(
                f"output_dir: {job.output_dir} is not the folder that the driver sees there. Choose storage "
                "that all nodes share, such as a volume: /Volumes/CATALOG/SCHEMA/VOLUME/..."
            )
        if job.has_staged_rows and not os.access(job.staging_dir, os.R_OK):
            raise TrainingError(
                f"the DataFrame's rows in {job.staging_dir} are private to the driver's user, and Spark runs "
                f"this task as another (id {os.getuid()}). Run both as one user, or write the rows as "
                "Parquet and pass that folder."
            )

    def _environment(self, keeps_thread_count: bool) -> dict[str, str]:
        environment = dict(os.environ)
        if not keeps_thread_count:
            # Spark sets it to spark.task.cpus, usually 1, but this task stands for the whole machine.
            environment.pop("OMP_NUM_THREADS", None)
        if gpus := self._context.resources().get("gpu"):
            # Databricks sets it, and renumbers the addresses to match. Spark does neither.
            environment.setdefault("CUDA_VISIBLE_DEVICES", ",".join(sorted(gpus.addresses)))
        return {**environment, **self._job.environment}

    def _own_node(self, environment: dict[str, str]) -> Node:
        self._job.program()  # so that a node which lacks it says so before the others start
        executor = self._context.getTaskInfos()[self._index].address
        interface, address = interface_of(executor.rpartition(":")[0])
        ranks = self._job.ranks_per_worker or (0 if self._job.on_cpu else count_gpus(environment)) or 1
        return Node(socket.gethostname(), interface, address, ranks, open_mpi_version(environment))

    @contextlib.contextmanager
    def _started(
        self, nodes: Sequence[Node], environment: dict[str, str], daemon_command: str | None = None
    ) -> Iterator[tuple[OpenMpi, GuardedProcess]]:
        """Nothing blocks between making the scratch folder and starting the guard that will remove it."""
        with (
            scratch_folder() as scratch,
            contextlib.closing(OpenMpi(scratch, environment, nodes[self._index])) as mpi,
        ):
            mpi.describe_rank(self._job.command(scratch), self._job.working_dir)
            command = mpi.own_daemon(daemon_command) if daemon_command else mpi.mpirun_command(nodes)
            process = GuardedProcess(
                command, mpi.environment, scratch, self._sender.send, self._sender.lifeline
            )
            with contextlib.closing(process):
                yield mpi, process

    def _lead(self, nodes: Sequence[Node], environment: dict[str, str]) -> str:
        places = ", ".join(f"{node.ranks} on {node.name}" for node in nodes)
        self._sender.send(f"Starting the ranks: {places}.")
        with self._started(nodes, environment) as (mpi, mpirun):

            def wait_for(condition: Callable[[], bool]) -> None:
                if not wait_until(lambda: condition() or not mpirun.is_running, _START_SECONDS):
                    raise TrainingError(
                        f"mpirun has started no rank after {_START_SECONDS} s. Check that the workers can "
                        f"reach each other on every TCP port. {last_words(mpirun.output())}"
                    )

            wait_for(lambda: mpi.daemon_commands(nodes[1:]) is not None)
            commands = mpi.daemon_commands(nodes[1:])
            if commands is not None:
                self._context.allGather(json.dumps(commands))
                wait_for(mpi.has_started_a_rank)
            if (status := mpirun.wait()) or commands is None:
                raise error_of_run(status, mpirun.output())
            return mpirun.output()

    def _follow(self, nodes: Sequence[Node], environment: dict[str, str]) -> str:
        command = json.loads(self._context.allGather("")[0])[self._index - 1]
        with self._started(nodes, environment, command) as (mpi, daemon):
            wait_until(lambda: mpi.has_started_a_rank() or not daemon.is_running, _START_SECONDS)
            has_joined = mpi.has_started_a_rank()
            status = daemon.wait()
        # mpirun reports the failure of a daemon that has joined it, but waits for ever for one that has not.
        if has_joined:
            return daemon.output()
        # Spark reports only the first failure. If mpirun has failed too, its task knows the cause.
        time.sleep(_MPIRUN_FAILURE_SECONDS)
        raise TrainingError(
            f"Open MPI's daemon ended with status {status}. Check that it is installed here, and that the "
            f"workers can reach each other on every TCP port. {last_words(daemon.output())}"
        )
