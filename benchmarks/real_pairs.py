"""Tunes SmolLM2 on real pairs, with TRL and with ringtune, and prints what both find on held-out pairs.

Usage: real_pairs.py dpo_en_demo.json

Both start from one adapter, and take the rows in one order.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.contenders import Job, Recipe, execute, run_python_stack, tokenised_rows
from benchmarks.contest import write_rows
from benchmarks.jobs import SMOLLM2, chat_pairs

STEPS, BATCH, HELD_OUT = 12, 4, 24
SHOWN = ["eval_loss", "eval_rewards/accuracies", "eval_rewards/margins", "eval_rewards/chosen"]


def compare(path: Path, scratch: Path) -> None:
    # The shortest pairs give the most steps in a given time.
    pairs = chat_pairs(path)
    longest = sorted(len(json.dumps(pair)) for pair in pairs)[STEPS * BATCH + HELD_OUT - 1]
    pairs = [pair for pair in pairs if len(json.dumps(pair)) <= longest]
    held_out = write_rows(scratch / "held.jsonl", pairs[:HELD_OUT])
    job = Job(
        "build/ringtune",
        SMOLLM2,
        write_rows(scratch / "rows.jsonl", pairs[HELD_OUT:]),
        "cpu",
        "float32",
        STEPS,
        BATCH,
        1024,
    )

    theirs = run_python_stack(job, tokenised_rows(job), Recipe(1), adapter=str(scratch), eval_file=held_out)
    out = scratch / "out"
    execute(
        job.command(
            "train",
            adapter=scratch / "first",
            eval_file=held_out,
            output_dir=out,
            load_in_4bit=False,
            learning_rate=2e-4,
            logging_steps=1,
        )
    )
    *steps, evaluation = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    print(
        "largest difference of a step's loss:",
        max(abs(line["loss"] - loss) for line, loss in zip(steps, theirs.losses, strict=True)),
    )
    for name in SHOWN:
        print(f"{name:<26}TRL {theirs.summary['evaluation'][name]:8.4f}    ringtune {evaluation[name]:8.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        compare(Path(sys.argv[1]), Path(temporary))
