"""What kind of cluster this is, and how many workers it has."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ringtune.errors import TrainingError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

Settings = Callable[[str], str | None]
_DATABRICKS = "spark.databricks.clusterUsageTags."
_EXECUTOR_SECONDS = 180
_OR_ON_DRIVER = "or pass workers=0 to train on the driver."


def current_session() -> SparkSession:
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise TrainingError(f"pyspark is not installed. Install it, {_OR_ON_DRIVER}") from None
    session: SparkSession = SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
    return session


def settings_of(spark: SparkSession) -> Settings:
    return lambda key: spark.conf.get(key, None)


def refuse_autoscaling(setting: Settings) -> None:
    why = "Training needs all of its workers from start to end."
    if setting(_DATABRICKS + "clusterScalingType") == "autoscaling":
        raise TrainingError(
            f'This cluster autoscales. {why} Clear "Enable autoscaling" in its settings (in a job, give '
            f"num_workers instead of autoscale), {_OR_ON_DRIVER}"
        )
    if (setting("spark.dynamicAllocation.enabled") or "").lower() == "true":
        raise TrainingError(
            f"This cluster autoscales. {why} Set spark.dynamicAllocation.enabled to false, {_OR_ON_DRIVER}"
        )


def promised_workers(setting: Settings) -> int:
    """A job may start before all of them have joined."""
    count = setting(_DATABRICKS + "clusterWorkers") or setting("spark.executor.instances")
    return max(1, int(count or 1))


def count_workers(spark: SparkSession, wanted: int | None, say: Callable[[str], None]) -> int:
    """0 for a single-node cluster."""
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        raise TrainingError(
            "This session uses Spark Connect, as serverless compute and standard access mode do, and cannot "
            f"run barrier tasks. Use a cluster in dedicated access mode, {_OR_ON_DRIVER}"
        )
    context = spark.sparkContext
    if context.master.partition("[")[0] == "local":
        if (wanted or 1) > 1:
            raise TrainingError(
                f"workers is {wanted}, but this is a single-node cluster. Remove it; ranks_per_worker sets "
                "the ranks on the driver."
            )
        return 0
    refuse_autoscaling(settings_of(spark))

    def executors() -> int:
        return int(context._jsc.sc().getExecutorMemoryStatus().size()) - 1  # it lists the driver too

    needed = wanted or promised_workers(settings_of(spark))
    deadline = time.monotonic() + _EXECUTOR_SECONDS
    if executors() < needed:
        say(f"Waiting for workers: {executors()} of {needed} have joined.")
    while (present := executors()) < needed:
        if time.monotonic() > deadline:
            raise TrainingError(
                f"After {_EXECUTOR_SECONDS} s, {present} of {needed} workers have joined. See the cluster's "
                f"event log, or pass workers={present}."
            )
        time.sleep(0.5)
    return wanted or present
