"""A job on the test cluster, as Slurm and its files show it."""

import json
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from tests.support.program import RINGTUNE, read_result
from tests.support.running import is_in_state, wait_until

UNDER_WAY = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "REQUEUED"}


class Job:
    def __init__(self, cluster, number, folder, output_dir):
        self.cluster = cluster
        self.id = number
        self.output_dir = output_dir
        self._log = folder / f"slurm-{number}.out"
        self._frozen = []

    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def record(self):
        text = self.cluster.output("scontrol", "show", "job", self.id)
        return dict(re.findall(r"(?<!\S)([\w/:]+)=(.*?)(?= [\w/:]+=|$)", text, re.MULTILINE))

    def summary(self):
        return json.loads((self.output_dir / "summary.json").read_text())

    def result(self):
        return read_result(self.output_dir, self.log())

    def wait_until(self, condition, what, pause=0.3):
        return wait_until(condition, what, lambda: self.log() + self.cluster.logs(), pause)

    def expect_end(self, state, restarts=0):
        self.wait_until(lambda: self.record()["JobState"] not in UNDER_WAY, "the job's end")
        record = self.record()
        assert (record["JobState"], int(record["Restarts"])) == (state, restarts), self.log()
        return record

    def freeze_if_training(self):
        metrics = self.output_dir / "metrics.jsonl"
        if not self._frozen and metrics.exists() and metrics.stat().st_size > 0:
            self._frozen = self._ranks()
            assert self._frozen, self.log()
            for rank in self._frozen:
                os.kill(rank, signal.SIGSTOP)
        return bool(self._frozen)

    def wait_until_warned(self):
        def has_signal(rank):
            waiting = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{rank}/status").read_text())[1]
            return int(waiting, 16) >> (signal.SIGUSR1 - 1) & 1

        self.wait_until(lambda: all(map(has_signal, self._frozen)), "SIGUSR1 to reach the ranks", 0.05)

    def thaw(self):
        for rank in set(self._frozen) & set(self._ranks()):
            with suppress(ProcessLookupError):
                os.kill(rank, signal.SIGCONT)

    def thaw_once_slurm_has_signalled(self):
        """A grace time's signals go to job steps, and mpirun's ranks on the first node are in none."""

        def is_frozen(rank):
            with suppress(OSError):
                return is_in_state(rank, "stopped")
            return False

        self.wait_until(lambda: not all(map(is_frozen, self._frozen)), "Slurm's SIGCONT", 0.05)
        self.thaw()

    def _ranks(self):
        """Known by their program, and by this cluster's and this job's names in their environment."""
        marks = {f"SLURM_JOB_ID={self.id}".encode(), f"SLURM_CONF={self.cluster.configuration}".encode()}
        ranks = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                is_ringtune = (process / "exe").samefile(RINGTUNE)
                if is_ringtune and marks <= set((process / "environ").read_bytes().split(b"\0")):
                    ranks.append(int(process.name))
            except OSError:
                continue  # it has ended
        return ranks


def freeze_in_mid_run(jobs):
    """So that a short run is still under way whenever Slurm acts. Slurm's own SIGCONT thaws it."""

    def all_frozen():
        frozen = [job.freeze_if_training() for job in jobs]
        return all(frozen)

    wait_until(all_frozen, "the first step", lambda: "".join(job.log() for job in jobs), pause=0.01)
