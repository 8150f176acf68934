"""Trains real encoders on published data sets, and prints their scores.

Usage: real_encoders.py JOB FOLDER [SEED]

    stsb         bert-base-cased, all weights, with the settings of transformers' GLUE example
    goemotions   roberta-base with LoRA on a part of GoEmotions, here and in the Python stack

The folder has stsb-en-train.csv and stsb-en-dev.csv, or GoEmotions' train.tsv and dev.tsv.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.contest import write_rows
from benchmarks.program import ringtune

EMOTIONS, TRAIN_ROWS, EVAL_ROWS, THRESHOLD = 28, 3200, 1000, 0.3
SETTINGS: dict[str, Any] = {
    "per_device_train_batch_size": 16,
    "learning_rate": 4e-4,
    "warmup_steps": 10,
    "num_train_epochs": 1,
}


def train(out: Path, **options: object) -> dict[str, Any]:
    (summary,) = ringtune("train", json=True, output_dir=out, save_strategy="no", **options)
    return {"train_seconds": summary["train_seconds"], **summary["last_evaluation"]}


def stsb(folder: Path, scratch: Path, seed: int) -> None:
    found = train(
        scratch / "out",
        model_name_or_path="google-bert/bert-base-cased",
        task="regression",
        train_file=folder / "stsb-en-train.csv",
        eval_file=folder / "stsb-en-dev.csv",
        text_column=0,
        text_pair_column=1,
        label_column=2,
        use_peft=False,
        max_length=128,
        global_batch_size=32,
        learning_rate=2e-5,
        num_train_epochs=3,
        seed=seed,
    )
    print({key: found[key] for key in ("eval_pearson", "eval_spearman", "train_seconds")})


def emotions(path: Path, count: int) -> list[dict[str, Any]]:
    lines = [line.split("\t") for line in path.read_text().split("\n")[:count]]
    return [
        {"text": text, "labels": [int(label) for label in labels.split(",")]} for text, labels, _ in lines
    ]


def goemotions(folder: Path, scratch: Path, seed: int) -> None:
    """Both sides start from one adapter and take the rows in one order. Their dropout masks differ."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

    name = "FacebookAI/roberta-base"
    rows = {
        "train": emotions(folder / "train.tsv", TRAIN_ROWS),
        "eval": emotions(folder / "dev.tsv", EVAL_ROWS),
    }
    for split, own in rows.items():
        write_rows(scratch / f"{split}.jsonl", own)
    torch.manual_seed(seed)
    base = AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=EMOTIONS, problem_type="multi_label_classification"
    )
    model = get_peft_model(
        base,
        LoraConfig(
            r=16, lora_alpha=32, task_type="SEQ_CLS", target_modules=["query", "key", "value", "dense"]
        ),
    )
    model.save_pretrained(scratch / "start")
    ours = train(
        scratch / "out",
        adapter=scratch / "start",
        task="multi_label",
        load_in_4bit=False,
        shuffle=False,
        seed=seed,
        threshold=THRESHOLD,
        train_file=scratch / "train.jsonl",
        eval_file=scratch / "eval.jsonl",
        **SETTINGS,
    )
    print(
        "ringtune:",
        {key: ours[key] for key in ("eval_micro_f1", "eval_macro_f1", "eval_loss", "train_seconds")},
        flush=True,
    )

    tokenizer = AutoTokenizer.from_pretrained(name)

    def encoded(own: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            {**tokenizer(row["text"]), "labels": [float(index in row["labels"]) for index in range(EMOTIONS)]}
            for row in own
        ]

    arguments = TrainingArguments(
        str(scratch / "theirs"),
        train_sampling_strategy="sequential",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        seed=seed,
        **SETTINGS,
    )
    trainer = Trainer(model, arguments, train_dataset=encoded(rows["train"]), processing_class=tokenizer)
    seconds = trainer.train().metrics["train_runtime"]
    logits, labels, metrics = trainer.predict(encoded(rows["eval"]))
    chosen, given = torch.tensor(logits).sigmoid() >= THRESHOLD, torch.tensor(labels) > 0
    right, either = (chosen & given).sum(0), chosen.sum(0) + given.sum(0)
    scores = {
        "micro_f1": float(2 * right.sum() / either.sum()),
        "macro_f1": float((2 * right / either).nanmean()),
    }
    print("the Python stack:", scores | {"loss": metrics["test_loss"], "train_seconds": seconds})


if __name__ == "__main__":
    job = {"stsb": stsb, "goemotions": goemotions}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as temporary:
        job(Path(sys.argv[2]), Path(temporary), int(sys.argv[3]) if sys.argv[3:] else 42)
