"""The peer in preference tuning: TRL's DPOTrainer with peft.

Usage: trl_dpo.py JOB.json   Prints one JSON object.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer

from benchmarks.python_stack import load_model, timed, training_settings


def pairs_in(path: str) -> Any:
    return Dataset.from_list([json.loads(line) for line in Path(path).read_text().splitlines()])


def training_pairs(job: dict[str, Any]) -> Any:
    pairs, batch = pairs_in(job["train_file"]), job["global_batch_size"]
    if not job["by_length"]:
        return pairs
    lengths = [max(len(row["chosen_ids"]), len(row["rejected_ids"])) for row in job["rows"]]
    return pairs.select(sorted(range(len(lengths)), key=lambda index: (index // batch, lengths[index])))


def train(job: dict[str, Any]) -> dict[str, Any]:
    """With an `eval_file`, it evaluates at the end, and keeps its first and last adapters in `adapter`."""
    with tempfile.TemporaryDirectory() as folder:
        settings = training_settings(job) | {"max_length": job["max_length"], "per_device_eval_batch_size": 1}
        model = load_model(job)
        if "eval_file" in job:
            model.save_pretrained(Path(job["adapter"]) / "first")
        trainer = DPOTrainer(
            model,
            args=DPOConfig(folder, **settings),
            train_dataset=training_pairs(job),
            eval_dataset=pairs_in(job["eval_file"]) if "eval_file" in job else None,
            # AutoTokenizer drops the splitting of digits that this tokenizer.json has.
            processing_class=PreTrainedTokenizerFast.from_pretrained(job["model"]),
        )
        # The copy of a new adapter changes nothing, and TRL is faster with the adapter off.
        model.delete_adapter("ref")
        result = timed(trainer, job)
        if "eval_file" in job:
            model.save_pretrained(Path(job["adapter"]) / "last")
            result["evaluation"] = trainer.evaluate()
    return result


if __name__ == "__main__":
    print(json.dumps(train(json.loads(Path(sys.argv[1]).read_text()))))
