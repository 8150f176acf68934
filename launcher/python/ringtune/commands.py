"""The program's commands as functions. Each takes a YAML file of options, keywords that override it, or both.

`train_file`, `eval_file` and `predict_file` take a path, a list of paths, a list of dicts, a pandas frame or
a data set of the datasets library. `progress` takes each line of the program's messages, which are otherwise
shown. A failure raises TrainingError with the program's own message.
"""

import contextlib
import json
import os
import queue
import tempfile
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ringtune.display import Display
from ringtune.errors import TrainingError, error_of_run
from ringtune.listening import Lines, Listener, MetricsFile, follow
from ringtune.options import DATA_OPTIONS, as_flags, local_path
from ringtune.process import GuardedProcess, scratch_folder
from ringtune.program import InstallationError, program_path
from ringtune.rows import names_files, write_rows

Config = str | os.PathLike[str] | None
Progress = Callable[[str], None] | None
Fields = dict[str, Any]
_DOES_NOT_FIT = 3


def train(
    config: Config = None,
    *,
    output_dir: str | os.PathLike[str],
    on_metrics: Callable[[Fields], object] | None = None,
    progress: Progress = None,
    **options: object,
) -> Fields:
    """Trains, and returns the run's summary.json. `on_metrics` takes each line of its metrics.jsonl.

    On an interrupt, the run saves a checkpoint before KeyboardInterrupt is raised. A second one ends it.
    """
    folder, display = local_path("output_dir", output_dir), Display()
    metrics = MetricsFile(folder)

    def listen(line: str | None) -> None:
        metrics.hear(line)
        if line is not None:
            (progress or display)(line)
        elif on_metrics:
            for fields in metrics.new_lines():
                try:
                    on_metrics(fields)
                except Exception as error:
                    warnings.warn(f"on_metrics failed, and the training goes on: {error!r}", stacklevel=1)

    _call("train", config, {**options, "output_dir": folder}, listen)
    display.show_report(folder)
    summary: Fields = json.loads((folder / "summary.json").read_text("utf-8"))
    return summary


def plan(config: Config = None, *, progress: Progress = None, **options: object) -> Fields:
    """Where train's memory would go. A job that is too large has "fits" false, and "remedies"."""
    return _results("plan", config, options, progress, accepted=_DOES_NOT_FIT)[0]


def evaluate(config: Config = None, *, progress: Progress = None, **options: object) -> Fields:
    """The loss and the task's metrics on `eval_file`."""
    return _results("eval", config, {**options, "output_file": None}, progress)[0]


def predict(config: Config = None, *, progress: Progress = None, **options: object) -> list[Fields]:
    """An answer for each row of `predict_file`, or for the one `prompt`."""
    return _results("predict", config, {**options, "output_file": None}, progress)


def merge(
    config: Config = None, *, output_dir: str | os.PathLike[str], progress: Progress = None, **options: object
) -> Fields:
    """Writes a model with `adapter` folded in, for transformers or with format="gguf" for llama.cpp."""
    return _results(
        "merge", config, {**options, "output_dir": local_path("output_dir", output_dir)}, progress
    )[0]


def _results(
    command: str, config: Config, options: Mapping[str, object], progress: Progress, accepted: int = 0
) -> list[Fields]:
    show = progress or Display()
    output = _call(
        command, config, {**options, "json": True}, lambda line: show(line) if line else None, accepted
    )
    return [json.loads(line) for line in output.splitlines()]


def _call(
    command: str, config: Config, options: Mapping[str, object], listener: Listener, accepted: int = 0
) -> bytes:
    try:
        words = [str(program_path()), command]
    except InstallationError as error:
        raise TrainingError(str(error)) from None
    if config is not None:
        words.append(str(local_path("config", config)))
    lines: Lines = queue.SimpleQueue()
    with scratch_folder() as scratch, tempfile.TemporaryFile() as results:
        staged = {
            name: write_rows(name, options[name], scratch / f"{name}.jsonl")
            for name in DATA_OPTIONS
            if not names_files(options.get(name))
        }
        words += as_flags({**options, **staged})
        with contextlib.closing(
            GuardedProcess(words, os.environ, scratch, lines.put, results=results)
        ) as process:
            try:
                status = follow(process, lines, listener)
            except KeyboardInterrupt:
                process.interrupt()
                follow(process, lines, listener)
                raise
        results.seek(0)
        output = results.read()
    if status != 0 and not (status == accepted and output):
        raise error_of_run(status, process.output())
    return output
