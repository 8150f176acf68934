"""The peer: transformers' Trainer or TRL's SFTTrainer with peft, on rows that ringtune has tokenised.

Usage: python_stack.py JOB.json   Prints one JSON object.
"""

import functools
import importlib.util
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    BartForConditionalGeneration,  # noqa: F401  (these are loaded now, so that they count as idle memory)
    BitsAndBytesConfig,
    LlamaForCausalLM,  # noqa: F401
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

if importlib.util.find_spec("bitsandbytes"):
    import bitsandbytes  # noqa: F401

Row = dict[str, Any]
# By model_type: a classifier's head, and its blocks' linear layers.
CLASSIFIERS = {
    "bart": ("classification_head", ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]),
    "roberta": ("classifier", ["query", "key", "value", "dense"]),
}


class StepClock(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.on_step_end()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        if self.ends:
            print(f"step {len(self.ends)}/", file=sys.stderr, flush=True)
        self.ends.append(time.perf_counter())


def padded(config: Any, rows: list[Row]) -> dict[str, Any]:
    def column(values: list[list[int]], filler: int) -> Any:
        longest = max(map(len, values))
        return torch.tensor([value + [filler] * (longest - len(value)) for value in values])

    if "label" in rows[0]:
        labels = torch.tensor([config.label2id[row["label"]] for row in rows])
    else:
        labels = column([row["labels"] for row in rows], -100)
    return {
        "input_ids": column([row["input_ids"] for row in rows], config.pad_token_id or 0),
        "labels": labels,
        "attention_mask": column([[1] * len(row["input_ids"]) for row in rows], 0),
    }


def keep_compute_dtype(model: Any) -> None:
    """On processors with AVX-512 BF16, bitsandbytes would evaluate in bfloat16 whatever was asked."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def load_model(job: dict[str, Any]) -> Any:
    dtype = getattr(torch, job["dtype"])
    config = AutoConfig.from_pretrained(job["model"])
    classifies = "label" in job["rows"][0]
    head, targets = CLASSIFIERS[config.model_type] if classifies else (None, "all-linear")
    if classifies:
        kind, task = AutoModelForSequenceClassification, "SEQ_CLS"
    elif config.is_encoder_decoder:
        kind, task = AutoModelForSeq2SeqLM, "SEQ_2_SEQ_LM"
    else:
        kind, task = AutoModelForCausalLM, "CAUSAL_LM"

    if job["random_init"]:
        with torch.device(job["device"]):
            model = kind.from_config(config, dtype=dtype)
    elif job["load_in_4bit"]:
        nf4 = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
            llm_int8_skip_modules=[head] if classifies else None,
        )
        model = kind.from_pretrained(
            job["model"], dtype=dtype, device_map=job["device"], quantization_config=nf4
        )
        keep_compute_dtype(model)
        model = prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    else:
        model = kind.from_pretrained(job["model"], dtype=dtype, device_map=job["device"])
    model.config.use_cache = False
    lora = LoraConfig(
        r=16,
        lora_alpha=32,
        task_type=task,
        target_modules=targets,
        modules_to_save=[head] if classifies else None,
        exclude_modules=rf"{head}\..*" if classifies else None,
    )
    return get_peft_model(model, lora)


def training_settings(job: dict[str, Any]) -> dict[str, Any]:
    settings = {
        "use_cpu": job["device"] == "cpu",
        "bf16": job["dtype"] == "bfloat16",
        "fp16": job["dtype"] == "float16",
        "per_device_train_batch_size": job["rows_at_once"],
        "gradient_accumulation_steps": job["global_batch_size"] // job["rows_at_once"],
        "gradient_checkpointing": job["gradient_checkpointing"],
        "torch_compile": job["torch_compile"],
        "learning_rate": 2e-4,
        "max_steps": job["max_steps"],
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    # Random weights are only timed, perhaps by an older transformers that lacks this option.
    if not job["random_init"]:
        settings["train_sampling_strategy"] = "sequential"
    # Otherwise the second step, whose shapes are new, would be spent compiling too.
    os.environ["ACCELERATE_DYNAMO_USE_DYNAMIC"] = "true"
    return settings


def make_trainer(job: dict[str, Any], folder: str) -> Any:
    batch, rows = job["global_batch_size"], job["rows"]
    if job["by_length"]:
        steps = (rows[first : first + batch] for first in range(0, len(rows), batch))
        rows = [row for step in steps for row in sorted(step, key=lambda row: len(row["input_ids"]))]
    settings, model = training_settings(job), load_model(job)
    if not job["padding_free"]:
        collator = functools.partial(padded, model.config)
        return Trainer(
            model, TrainingArguments(folder, **settings), data_collator=collator, train_dataset=rows
        )

    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    arguments = SFTConfig(folder, padding_free=True, max_length=None, **settings)
    return SFTTrainer(model, arguments, train_dataset=Dataset.from_list(rows))


def timed(trainer: Any, job: dict[str, Any]) -> dict[str, Any]:
    clock = StepClock()
    trainer.add_callback(clock)
    trainer.train()
    return {
        "losses": [line["loss"] for line in trainer.state.log_history if "loss" in line],
        "step_seconds": [end - start for start, end in zip(clock.ends, clock.ends[1:], strict=False)],
        "peak_bytes": torch.cuda.max_memory_allocated()
        if job["device"] == "cuda"
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }


def train(job: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(job, folder)
        result = timed(trainer, job)
    if "check_rows" in job:
        trainer.model.eval().save_pretrained(job["adapter"])
        batch = {
            name: value.to(job["device"]) if torch.is_tensor(value) else value
            for name, value in trainer.data_collator(job["check_rows"]).items()
        }
        with torch.no_grad():
            result["check_loss"] = trainer.model(**batch).loss.item()
    return result


if __name__ == "__main__":
    print(json.dumps(train(json.loads(Path(sys.argv[1]).read_text()))))
