"""Runs a job on the driver, where the program starts its own ranks."""

import contextlib
import os
import queue

from ringtune.errors import error_of_run
from ringtune.listening import Lines, Listener, follow
from ringtune.process import GuardedProcess, scratch_folder
from ringtune.spark.job import Job, Outcome


def run_on_driver(job: Job, listener: Listener) -> Outcome:
    lines: Lines = queue.SimpleQueue()
    ranks = [f"--nproc={job.ranks_per_worker}"] if job.ranks_per_worker else []
    with scratch_folder() as scratch:
        command = job.command(scratch) + ranks
        process = GuardedProcess(command, {**os.environ, **job.environment}, scratch, lines.put)
        with contextlib.closing(process):
            status = follow(process, lines, listener)
    if status != 0:
        raise error_of_run(status, process.output())
    return Outcome.read(job.output_dir)
