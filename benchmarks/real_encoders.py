"""Trains real encoders on published data sets, and prints their scores.

Usage: real_encoders.py JOB FOLDER [SEED]

    stsb         bert-base-cased, all weights, with the settings of transformers' GLUE example
    stsb_python  the same in transformers' Trainer
    stsb_alike   ringtune again, with the new head and the order of rows that Trainer draws for the seed
    goemotions   roberta-base with LoRA on a part of GoEmotions, here and in the Python stack

The folder has stsb-en-train.csv and stsb-en-dev.csv, or GoEmotions' train.tsv and dev.tsv.
"""

import csv
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.contest import write_rows
from benchmarks.program import ringtune

BERT, STSB_EPOCHS = "google-bert/bert-base-cased", 3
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


def stsb(folder: Path, scratch: Path, seed: int, **changes: object) -> None:
    options = {
        "model_name_or_path": BERT,
        "task": "regression",
        "train_file": folder / "stsb-en-train.csv",
        "eval_file": folder / "stsb-en-dev.csv",
        "text_column": 0,
        "text_pair_column": 1,
        "label_column": 2,
        "use_peft": False,
        "max_length": 128,
        "global_batch_size": 32,
        "learning_rate": 2e-5,
        "num_train_epochs": STSB_EPOCHS,
        "seed": seed,
    }
    found = train(scratch / "out", **options | changes)
    print({key: found[key] for key in ("eval_pearson", "eval_spearman", "train_seconds")})


def stsb_rows(folder: Path, split: str) -> list[list[str]]:
    with (folder / f"stsb-en-{split}.csv").open(newline="") as file:
        return list(csv.reader(file))


def stsb_alike(folder: Path, scratch: Path, seed: int) -> None:
    """The epochs lie end to end in one file, so there is no short batch between them."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    start, ordered = scratch / "start", scratch / "ordered.csv"
    torch.manual_seed(seed)
    AutoModelForSequenceClassification.from_pretrained(BERT, num_labels=1).save_pretrained(start)
    AutoTokenizer.from_pretrained(BERT).save_pretrained(start)
    rows = stsb_rows(folder, "train")
    with ordered.open("w", newline="") as file:
        for epoch in range(STSB_EPOCHS):
            order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed + epoch))
            csv.writer(file).writerows(rows[index] for index in order.tolist())
    stsb(
        folder, scratch, seed, model_name_or_path=start, train_file=ordered, shuffle=False, num_train_epochs=1
    )


def stsb_python(folder: Path, scratch: Path, seed: int) -> None:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

    class LessPadding(Trainer):  # type: ignore[misc]
        """Computes the batch's loss in groups of like length, which needs less padding."""

        def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **_: Any) -> Any:
            if return_outputs:
                return super().compute_loss(model, inputs, return_outputs)
            lengths = inputs["attention_mask"].sum(1)
            loss = torch.zeros(())
            for rows in lengths.argsort().chunk(4):
                longest = int(lengths[rows].max())
                group = {key: value[rows, :longest] for key, value in inputs.items() if key != "labels"}
                loss = loss + model(**group, labels=inputs["labels"][rows]).loss * len(rows) / len(lengths)
            return loss

    tokenizer = AutoTokenizer.from_pretrained(BERT)

    def encoded(split: str) -> list[dict[str, Any]]:
        return [
            {**tokenizer(first, second, truncation=True, max_length=128), "labels": float(score)}
            for first, second, score in stsb_rows(folder, split)
        ]

    def pearson(found: Any) -> dict[str, float]:
        both = torch.stack([torch.tensor(found.predictions[:, 0]), torch.tensor(found.label_ids)])
        return {"pearson": float(both.corrcoef()[0, 1])}

    torch.manual_seed(seed)
    arguments = TrainingArguments(
        str(scratch / "out"),
        per_device_train_batch_size=32,
        learning_rate=2e-5,
        num_train_epochs=STSB_EPOCHS,
        eval_strategy="epoch",
        logging_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        seed=seed,
    )
    LessPadding(
        AutoModelForSequenceClassification.from_pretrained(BERT, num_labels=1),
        arguments,
        train_dataset=encoded("train"),
        eval_dataset=sorted(encoded("dev"), key=lambda row: len(row["input_ids"])),
        processing_class=tokenizer,
        compute_metrics=pearson,
    ).train()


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
    job = {each.__name__: each for each in (stsb, stsb_python, stsb_alike, goemotions)}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as temporary:
        job(Path(sys.argv[2]), Path(temporary), int(sys.argv[3]) if sys.argv[3:] else 42)
