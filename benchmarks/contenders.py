"""Runs one job on ringtune or on the Python stack, each in a process of its own, and measures it."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Row = dict[str, Any]
ALL_BLOCKS = 4096  # for recomputed_blocks


def script(name: str) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name(f"{name}.py"))]


class ContenderFailedError(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Job:
    """Both sides take the file's rows in order, and train rank 16 on every projection."""

    program: str
    model: str
    train_file: str
    device: str
    dtype: str
    max_steps: int
    global_batch_size: int
    max_length: int | None = None
    random_init: bool = False

    def command(self, name: str, **more: object) -> list[str]:
        options = {**asdict(self), "model_name_or_path": self.model, "shuffle": False, "nproc": 1, **more}
        del options["program"], options["model"]
        return [
            self.program,
            name,
            *(f"--{key}={value}" for key, value in options.items() if value is not None),
        ]


@dataclass(frozen=True)
class Recipe:
    """A setting of the Python stack."""

    rows_at_once: int
    load_in_4bit: bool = False
    gradient_checkpointing: bool = False
    by_length: bool = False  # each step's rows are sorted, so that batches need less padding
    padding_free: bool = False  # through TRL's SFTTrainer
    torch_compile: bool = False

    def __str__(self) -> str:
        return ", ".join([f"{self.rows_at_once} at once", *(k for k, v in asdict(self).items() if v is True)])


@dataclass(frozen=True)
class Measurement:
    step_seconds: list[float]
    losses: list[float] = field(default_factory=list)
    # On a GPU, the allocator's peak. On the CPU, peak resident memory above that of an idle process.
    peak_bytes: int = 0
    idle_bytes: int = 0
    start_seconds: float = 0  # until the first step begins
    summary: dict[str, Any] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)

    def tokens_per_second(self, step_tokens: list[int]) -> float:
        """Leaves out the first step, in which both sides warm up."""
        return sum(step_tokens[1:]) / sum(self.step_seconds[1:])


class Finished(NamedTuple):
    output: str
    peak_resident_bytes: int
    seconds_to_end_of_step_1: float


def environment(threads: int | None = None) -> dict[str, str]:
    # Trainer would spread over all GPUs.
    changes = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    # The scripts import their neighbours.
    changes["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).parents[1]), os.getenv("PYTHONPATH")])
    )
    if threads:
        changes["OMP_NUM_THREADS"] = str(threads)
    return os.environ | changes


def execute(command: list[str], threads: int | None = None) -> Finished:
    start = time.perf_counter()
    messages, first_step = "", 0.0
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            command,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=environment(threads),
        ) as process,
    ):
        for line in process.stderr or ():
            messages += line
            if line.startswith("step 1/"):
                first_step = time.perf_counter() - start
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise ContenderFailedError(
                f"{' '.join(command[:2])} failed:\n{messages[-3000:]}", process.returncode
            )
        output.seek(0)
        return Finished(output.read(), usage.ru_maxrss * 1024, first_step)


def execute_script(name: str, job: Job, **more: object) -> tuple[dict[str, Any], Finished]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({**asdict(job), **more}, file)
        file.flush()
        finished = execute([*script(name), file.name])
    return json.loads(finished.output.splitlines()[-1]), finished


@functools.cache
def idle_bytes(*command: str) -> int:
    """Resident when the command opens its job's file. At exit, LibTorch's teardown pages in 100 MiB more."""
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job.json"
        os.mkfifo(job)
        with subprocess.Popen([*command, job], env=environment()) as process:
            while process.poll() is None:
                time.sleep(0.05)
                try:
                    writer = os.open(job, os.O_WRONLY | os.O_NONBLOCK)
                except OSError:  # nobody reads it yet
                    continue
                status = Path(f"/proc/{process.pid}/status").read_text()
                process.kill()
                os.close(writer)
                return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    raise ContenderFailedError(f"{' '.join(command)} ended before it read its job", process.returncode)


def large_product_rate(device: str, dtype: str, size: int) -> float:
    return float(execute([*script("product_rate"), device, dtype, str(size)]).output)


def tokenised_rows(job: Job) -> list[Row]:
    """Those of the job's steps."""
    lines = execute(job.command("preview", json=True)).output.splitlines()
    return [json.loads(line) for line in lines[: job.max_steps * job.global_batch_size]]


def run_ringtune(job: Job, threads: int | None = None, **options: object) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        finished = execute(
            job.command("train", output_dir=folder, logging_steps=1, json=True, **options), threads
        )
        metrics = [json.loads(line) for line in (Path(folder) / "metrics.jsonl").read_text().splitlines()]
    summary = json.loads(finished.output)
    idle = idle_bytes(job.program, "plan")
    return Measurement(
        [line["step_seconds"] for line in metrics],
        [line["loss"] for line in metrics],
        summary["peak_memory_bytes"] if job.device == "cuda" else finished.peak_resident_bytes - idle,
        idle,
        finished.seconds_to_end_of_step_1 - metrics[0]["step_seconds"],
        summary,
        metrics,
    )


def run_python_stack(job: Job, rows: list[Row], recipe: Recipe, **more: object) -> Measurement:
    peer = "trl_dpo" if "chosen_ids" in rows[0] else "python_stack"
    result, finished = execute_script(peer, job, **asdict(recipe), rows=rows, **more)
    idle = idle_bytes(*script(peer))
    return Measurement(
        result["step_seconds"],
        result["losses"],
        result["peak_bytes"] - (0 if job.device == "cuda" else idle),
        idle,
        finished.seconds_to_end_of_step_1 - result["step_seconds"][0],
        result,
    )


def run_limit(job: Job, rows: list[Row]) -> Measurement:
    result, _ = execute_script("limit", job, rows=rows)
    return Measurement(result["step_seconds"], summary=result)
