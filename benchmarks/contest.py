"""One job's rows, and the checks that every contender works on the same ones to the same end."""

import argparse
import json
import statistics
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import (
    ContenderFailedError,
    Job,
    Measurement,
    Recipe,
    Row,
    execute,
    run_python_stack,
    run_ringtune,
    tokenised_rows,
)
from benchmarks.jobs import Benchmark

CHECKED_ROWS = 2


def write_rows(path: Path, rows: list[Row]) -> str:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


class Contest:
    """One job, on which the contenders take turns."""

    def __init__(self, benchmark: Benchmark, given: argparse.Namespace, scratch: Path) -> None:
        records = benchmark.read((given.data or Path("examples")) / benchmark.file)
        self.benchmark, self.scratch = benchmark, scratch
        self.job = Job(
            given.program,
            benchmark.model_for(records, scratch),
            write_rows(scratch / "rows.jsonl", records),
            given.device,
            given.dtype,
            benchmark.steps,
            benchmark.batch,
            benchmark.max_length,
        )
        self.check = replace(self.job, train_file=write_rows(scratch / "check.jsonl", records[:CHECKED_ROWS]))
        self.rows = tokenised_rows(self.job)
        self.checked: set[Recipe] = set()
        lengths = [self.length_of(row) for row in self.rows]
        self.tokens = [
            sum(lengths[at : at + benchmark.batch]) for at in range(0, len(lengths), benchmark.batch)
        ]

    def length_of(self, row: Row) -> int:
        # An encoder-decoder's decoder has tokens too.
        has_two_stacks = self.benchmark.has_decoder and not self.benchmark.is_causal
        return len(row["input_ids"]) + (len(row.get("labels") or row["input_ids"]) if has_two_stacks else 0)

    def require_same_loss(self, ours: float, theirs: float, recipe: Recipe) -> None:
        print(f"loss {theirs:.5f} with {recipe}; {ours:.5f} in ringtune", flush=True)
        if not abs(ours / theirs - 1) <= (1e-3 if self.job.dtype == "float32" else 2e-2):
            raise ContenderFailedError(
                "The two sides compute different losses, so times would mean nothing.", 1
            )
        self.checked.add(recipe)

    def peer(self, recipe: Recipe) -> Measurement:
        """The first time, ringtune must find the same loss with the adapter that the peer has trained."""
        if recipe in self.checked:
            return run_python_stack(self.job, self.rows, recipe)
        adapter = str(self.scratch / "adapter")
        measured = run_python_stack(
            self.job, self.rows, recipe, adapter=adapter, check_rows=tokenised_rows(self.check)
        )
        command = self.job.command(
            "eval",
            adapter=adapter,
            eval_file=self.check.train_file,
            load_in_4bit=recipe.load_in_4bit,
            predict_with_generate=False,
        )
        self.require_same_loss(
            json.loads(execute(command).output)["eval_loss"], measured.summary["check_loss"], recipe
        )
        return measured

    def ringtune(self, **options: object) -> Measurement:
        measured = run_ringtune(self.job, None, **options)
        if [line["tokens"] for line in measured.metrics] != self.tokens:
            raise ContenderFailedError("ringtune trained on other rows than its peers.", 1)
        return measured

    def speed(self, runs: list[Measurement]) -> float:
        """From each step's median time."""
        medians = map(statistics.median, zip(*(run.step_seconds for run in runs), strict=True))
        return Measurement(list(medians)).tokens_per_second(self.tokens)


class PairContest(Contest):
    """A pair's prompt counts once, on both sides."""

    def length_of(self, row: Row) -> int:
        return len(row["chosen_ids"]) + sum(label != -100 for label in row["rejected_labels"])

    def peer(self, recipe: Recipe) -> Measurement:
        """The first time, ringtune must find the same rewards with the adapter that the peer has trained."""
        if recipe in self.checked:
            return run_python_stack(self.job, self.rows, recipe)
        adapter = self.scratch / "adapter"
        measured = run_python_stack(
            self.job, self.rows, recipe, adapter=str(adapter), eval_file=self.check.train_file
        )
        command = self.job.command(
            "eval",
            adapter=adapter / "last",
            eval_file=self.check.train_file,
            load_in_4bit=recipe.load_in_4bit,
        )
        self.require_same_loss(
            json.loads(execute(command).output)["eval_loss"],
            measured.summary["evaluation"]["eval_loss"],
            recipe,
        )
        return measured
