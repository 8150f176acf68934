"""ringtune.spark.train: checks its arguments, stages the data, and runs the job."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringtune.errors import TrainingError
from ringtune.options import DATA_OPTIONS, as_flags, local_path, wants_cpu
from ringtune.spark.cluster import count_workers, current_session
from ringtune.spark.data import is_dataframe, staging_folder, write_rows
from ringtune.spark.job import Job
from ringtune.spark.local import run_on_driver
from ringtune.spark.stage import run_on_workers
from ringtune.spark.tracking import tracked, trackers_in

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# A notebook sets these in the driver's os.environ, and expects the ranks to see them.
_FORWARDED = ("HF_TOKEN", "HF_ENDPOINT", "HF_HOME", "HF_HUB_", "NCCL_")


def _print(line: str) -> None:
    print(line, flush=True)


def train(
    config: str | os.PathLike[str] | None = None,
    *,
    output_dir: str | os.PathLike[str],
    workers: int | None = None,
    ranks_per_worker: int | None = None,
    order_by: str | Sequence[str] = (),
    report_to: str | Sequence[str] | None = None,
    run_name: str | None = None,
    env: Mapping[str, str] | None = None,
    progress: Callable[[str], None] = _print,
    spark: SparkSession | None = None,
    **options: object,
) -> dict[str, Any]:
    """Runs `ringtune train` on the cluster, and returns its summary.json.

    Args:
        config: A YAML file of options, which the keywords override.
        output_dir: On storage that the driver and the workers share.
        workers: How many to use. By default all; 0 trains on the driver.
        ranks_per_worker: By default one for each GPU, or one on a worker that has none.
        order_by: Columns that sort a DataFrame's rows. A hash of the row settles the rest.
        report_to: "mlflow" logs the metrics, the options and the summary. "tensorboard" writes event files.
        run_name: Of the MLflow run, unless one is active.
        env: Environment variables for the ranks.
        progress: Takes each line of the program's output.
        spark: By default the active session.
        **options: Those of `ringtune train`. `train_file` and `eval_file` may be Spark DataFrames.

    Raises:
        TrainingError: With the message of the rank that failed.
    """
    _check_counts(workers, ranks_per_worker, options)
    folder = local_path("output_dir", output_dir)
    config_file = None if config is None else _read_config(local_path("config", config))
    frames = {name: value for name in DATA_OPTIONS if is_dataframe(value := options.get(name))}
    flags = as_flags({name: value for name, value in options.items() if name not in frames})
    columns = [order_by] if isinstance(order_by, str) else list(order_by)
    if columns and not frames:
        raise TrainingError(
            "order_by sorts DataFrames, and none was given. Remove it: files keep their order."
        )
    trackers = trackers_in(report_to)
    uses_mlflow = "mlflow" in trackers
    if trackers:
        flags += as_flags({"report_to": "tensorboard" if "tensorboard" in trackers else "none"})
    if workers != 0:
        spark = spark or current_session()
        workers = count_workers(spark, workers, progress)

    with contextlib.ExitStack() as stack:
        tracker = stack.enter_context(tracked(run_name, folder, progress)) if uses_mlflow else None
        staging = stack.enter_context(staging_folder(folder))
        staged = {name: staging / f"{name}.jsonl" for name in frames}
        for name, frame in frames.items():
            progress(f"{name}: wrote {write_rows(name, frame, columns, staged[name])} rows of a DataFrame.")
        job = Job(
            flags=flags + as_flags({**staged, "output_dir": folder}),
            config=config_file,
            output_dir=folder,
            staging_dir=staging,
            has_staged_rows=bool(frames),
            working_dir=Path.cwd(),
            environment=_environment(env or {}),
            ranks_per_worker=ranks_per_worker,
            on_cpu=wants_cpu(options),
        )

        def listener(line: str | None) -> None:
            if line is not None:
                progress(line)
            if tracker:
                tracker.hear(line)

        outcome = (
            run_on_workers(spark, workers, job, listener)
            if spark and workers
            else run_on_driver(job, listener)
        )
        summary: dict[str, Any] = json.loads(outcome.summary)
        if tracker:
            tracker.finish(summary, outcome.metrics)
            summary["mlflow_run_id"] = tracker.run_id
        return summary


def _check_counts(workers: object, ranks_per_worker: object, options: Mapping[str, object]) -> None:
    for name, value, least in (("workers", workers, 0), ("ranks_per_worker", ranks_per_worker, 1)):
        if value is not None and (type(value) is not int or value < least):
            raise TrainingError(f"{name} is {value!r}, but must be a whole number of at least {least}.")
    if "nproc" in options:
        raise TrainingError("nproc counts the ranks of one machine. Pass ranks_per_worker instead.")


def _read_config(path: Path) -> tuple[str, bytes]:
    try:
        return path.name, path.read_bytes()
    except OSError as error:
        raise TrainingError(
            f"config: the driver cannot read {path}: {error.strerror}. Check the path."
        ) from None


def _environment(chosen: Mapping[str, str]) -> dict[str, str]:
    forwarded = {name: value for name, value in os.environ.items() if name.startswith(_FORWARDED)}
    return {**forwarded, **{name: str(value) for name, value in chosen.items()}}
