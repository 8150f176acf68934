"""Runs a job on the workers, as one barrier stage."""

from __future__ import annotations

import contextlib
import functools
import pickle
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ringtune.errors import TrainingError
from ringtune.listening import Listener, pass_on
from ringtune.spark.cluster import Settings, settings_of
from ringtune.spark.job import Job, Outcome
from ringtune.spark.progress import Receiver
from ringtune.spark.task import Report, fault_in, run_task, wait_until

if TYPE_CHECKING:
    from pyspark import SparkContext
    from pyspark.resource import ResourceProfile
    from pyspark.sql import SparkSession

_KILL_SECONDS = 10


def _whole_executor(setting: Settings, on_cpu: bool) -> ResourceProfile | None:
    """So that a task gets all of its worker's GPUs and no neighbour, whatever the cluster's default is."""
    from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

    cores = int(setting("spark.executor.cores") or 0)
    gpus = 0 if on_cpu else float(setting("spark.executor.resource.gpu.amount") or 0)
    # No profile where none is needed: not every cluster manager takes one.
    if gpus == float(setting("spark.task.resource.gpu.amount") or 0) > 0 or not (cores or gpus):
        return None
    requests = TaskResourceRequests().cpus(cores or int(setting("spark.task.cpus") or 1))
    return ResourceProfileBuilder().require(requests.resource("gpu", gpus) if gpus else requests).build


def profile_argument(setting: Settings, on_cpu: bool, spark_version: str) -> dict[str, ResourceProfile]:
    if int(spark_version.partition(".")[0]) >= 4:
        profile = _whole_executor(setting, on_cpu)
        return {"profile": profile} if profile else {}
    gpus = setting("spark.executor.resource.gpu.amount")
    if not on_cpu and float(gpus or 0) > float(setting("spark.task.resource.gpu.amount") or 0):
        raise TrainingError(
            f"Spark {spark_version} cannot give one task all GPUs of a worker by itself. Set "
            f"spark.task.resource.gpu.amount to {gpus} in the cluster's Spark config, or use Spark 4."
        )
    return {}


def _run_barrier_stage(
    spark: SparkSession, workers: int, task: Callable[[], Report], profile: dict[str, ResourceProfile]
) -> list[Report]:
    """Through the DataFrame API, as TorchDistributor does: Databricks may close volumes to RDD tasks."""

    def run(batches: Iterator[Any]) -> Iterator[Any]:
        import pyarrow

        list(batches)  # Spark reuses only a Python worker that has read all of its input
        yield pyarrow.RecordBatch.from_pydict({"report": [pickle.dumps(task())]})

    tasks = spark.range(workers, numPartitions=workers)
    rows = tasks.mapInArrow(run, "report binary", barrier=True, **profile).collect()
    return [pickle.loads(row.report) for row in rows]


def _wait_for_killed_tasks(context: SparkContext, tag: str) -> None:
    """While one still holds its executor, the next call's tasks would land side by side on another."""
    tracker = context.statusTracker()
    jobs = map(tracker.getJobInfo, context._jsc.sc().statusTracker().getJobIdsForTag(tag))
    stages = [stage for job in jobs if job for stage in job.stageIds]
    wait_until(
        lambda: not any(stage and stage.numActiveTasks for stage in map(tracker.getStageInfo, stages)),
        _KILL_SECONDS,
    )


def explain(spark_error: str) -> TrainingError:
    if fault := fault_in(spark_error):
        return fault
    if "No module named 'ringtune" in spark_error:
        return TrainingError(
            "A worker's Python cannot import ringtune. Install it on every node: on Databricks, with the "
            "init script of deploy/databricks."
        )
    if "[PACKAGE_NOT_INSTALLED]" in spark_error or "No module named 'pyarrow'" in spark_error:
        return TrainingError("Spark needs pandas and pyarrow to start the ranks. Install both on every node.")
    # The first exception's message, without its class and its stack.
    reason = spark_error.partition("\n\tat ")[0].split("Exception: ", 1)[-1].strip()
    return TrainingError(
        f"Spark ended the run: {reason}\n"
        'To go on from the last checkpoint, call again with resume_from_checkpoint="auto".'
    )


def run_on_workers(spark: SparkSession, workers: int, job: Job, listener: Listener) -> Outcome:
    from pyspark import InheritableThread

    context, setting = spark.sparkContext, settings_of(spark)
    profile = profile_argument(setting, job.on_cpu, spark.version)
    host = setting("spark.driver.host") or "localhost"
    receiver = Receiver(host, setting("spark.driver.bindAddress") or host)
    invitation = receiver.invitation
    keeps_thread_count = setting("spark.executorEnv.OMP_NUM_THREADS") is not None
    # A tag, since the job group is the notebook's: it is how the cell is cancelled.
    tag = f"ringtune-{secrets.token_hex(8)}"
    result: Future[list[Report]] = Future()

    def run_stage() -> None:
        try:
            context.addJobTag(tag)
            context.setJobDescription(f"ringtune train: {job.output_dir}")
            task = functools.partial(run_task, job, invitation, keeps_thread_count)
            result.set_result(_run_barrier_stage(spark, workers, task, profile))
        except BaseException as error:
            result.set_exception(error)

    # The caller's thread prints, since a notebook shows only its output, and takes the interrupts.
    thread = InheritableThread(run_stage, daemon=True)
    with contextlib.closing(receiver):
        try:
            thread.start()
            while not result.done():
                pass_on(receiver.lines, listener)
        finally:
            # Repeated, since Spark ignores a cancellation that comes before the stage is submitted.
            while thread.is_alive() and not result.done():
                context.cancelJobsWithTag(tag)
                thread.join(0.5)
            _wait_for_killed_tasks(context, tag)
    pass_on(receiver.lines, listener, wait=False)

    if error := result.exception():
        explained = explain(str(error))
        # Spark's traces help only where the cause is not ours.
        raise explained from (None if fault_in(str(error)) else error)
    reports = result.result()
    if unsent := [report.unsent_output for report in reports if report.unsent_output]:
        listener(f"warning: workers could not reach {host}:{invitation.port}, so this output comes late.")
        for line in "\n".join(unsent).splitlines():
            listener(line)
    assert reports[0].outcome
    return reports[0].outcome
