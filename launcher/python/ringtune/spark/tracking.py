"""Copies a run's metrics to MLflow, from the driver, which alone has the user's credentials."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ringtune.errors import TrainingError
from ringtune.listening import MetricsFile

_POLL_SECONDS = 5
# MLflow's limits, for one request and for one value.
_METRICS_PER_BATCH = 1000
_PARAMS_PER_BATCH = 100
_PARAM_LENGTH = 6000


def trackers_in(report_to: object) -> set[str]:
    names = report_to if isinstance(report_to, list | tuple) else [report_to]
    for name in names:
        if name not in (None, "none", "mlflow", "tensorboard"):
            raise TrainingError(f'report_to is {name!r}, but must be "mlflow", "tensorboard" or "none".')
    return {str(name) for name in names if name}


class Tracker:
    """Once a run has started, trouble with MLflow is a warning: it must not cost the training."""

    def __init__(self, run_id: str, output_dir: Path, say: Callable[[str], None]) -> None:
        from mlflow import MlflowClient

        self.run_id = run_id
        self._client = MlflowClient()
        self._output_dir = output_dir
        self._say = say
        self._metrics = MetricsFile(output_dir)
        self._unlogged: list[dict[str, Any]] = []
        self._next_poll = 0.0
        self._has_warned = False

    def hear(self, line: str | None) -> None:
        self._metrics.hear(line)
        if time.monotonic() >= self._next_poll:
            self.poll()

    def poll(self) -> None:
        with self.warning_on_failure():
            self._log_metrics(self._metrics.new_lines())
        self._next_poll = time.monotonic() + _POLL_SECONDS

    def finish(self, summary: Mapping[str, Any], metrics: bytes) -> None:
        from mlflow.entities import Param

        self._has_warned = False
        with self.warning_on_failure():
            self._log_metrics(self._metrics.new_lines_in(metrics))
        with self.warning_on_failure():
            self._log_numbers([{**summary, "step": summary["steps"]}])
            # MLflow refuses to change a parameter, and the run may be the user's own.
            taken = self._client.get_run(self.run_id).data.params
            params = [
                Param(name, str(value)[:_PARAM_LENGTH])  # type: ignore[no-untyped-call, unused-ignore]
                for name, value in summary["options"].items()
                if name not in taken and value not in (None, "", [])
            ]
            for start in range(0, len(params), _PARAMS_PER_BATCH):
                self._client.log_batch(self.run_id, params=params[start : start + _PARAMS_PER_BATCH])
            self._client.log_dict(self.run_id, dict(summary), "summary.json")

    def _log_metrics(self, lines: list[dict[str, Any]]) -> None:
        """Lines that MLflow does not take are sent again with the next ones."""
        self._unlogged += lines
        self._log_numbers(self._unlogged)
        self._unlogged = []

    def _log_numbers(self, lines: list[dict[str, Any]]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [
            Metric(name, value, now, line["step"])  # type: ignore[no-untyped-call, unused-ignore]
            for line in lines
            for name, value in line.items()
            # A summary counts the tokens of all steps, and a line those of one.
            if isinstance(value, int | float) and name != "step" and (name != "tokens" or "loss" in line)
        ]
        for start in range(0, len(metrics), _METRICS_PER_BATCH):
            self._client.log_batch(self.run_id, metrics=metrics[start : start + _METRICS_PER_BATCH])

    @contextlib.contextmanager
    def warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                self._say(f"warning: cannot log to MLflow: {error}. The metrics are in {self._output_dir}.")
            self._has_warned = True


@contextlib.contextmanager
def tracked(run_name: str | None, output_dir: Path, say: Callable[[str], None]) -> Iterator[Tracker]:
    """Logs to the active MLflow run, as Trainer does, or else to one of its own."""
    try:
        import mlflow
    except ImportError:
        raise TrainingError(
            'report_to is "mlflow", but MLflow is not installed. Install mlflow, or remove report_to.'
        ) from None
    active = mlflow.active_run()
    run = active or mlflow.start_run(run_name=run_name)
    tracker = Tracker(run.info.run_id, output_dir, say)
    status = "FINISHED"
    try:
        yield tracker
    except BaseException as error:
        status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        tracker.poll()
        raise
    finally:
        if not active:
            with tracker.warning_on_failure():
                mlflow.end_run(status)
