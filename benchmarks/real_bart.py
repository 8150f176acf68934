"""The published BART models on public data: ringtune's results beside transformers' and peft's."""

import argparse
import csv
import json
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from rouge_score.rouge_scorer import RougeScorer
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BitsAndBytesConfig,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
)

from benchmarks.contest import write_rows
from benchmarks.program import ringtune
from benchmarks.python_stack import keep_compute_dtype

MNLI = "facebook/bart-large-mnli"
CNN = "facebook/bart-large-cnn"
INTENTS = 10
ROWS_PER_INTENT = 80
BATCH = 8
SCHEDULE = {"num_train_epochs": 1, "learning_rate": 4e-4, "warmup_steps": 10}
NF4 = BitsAndBytesConfig(
    load_in_4bit=True,
    bnb_4bit_quant_type="nf4",
    bnb_4bit_use_double_quant=True,
    bnb_4bit_compute_dtype=torch.float32,
    llm_int8_skip_modules=["classification_head"],
)

Rows = list[dict[str, Any]]


def read_table(path: Path, delimiter: str = ",") -> Rows:
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def probabilities_of(model: Any, texts: list[tuple[str, ...]]) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(MNLI)
    with torch.no_grad():
        return torch.cat([model(**tokenizer(*text, return_tensors="pt")).logits.softmax(1) for text in texts])


def scores_in(lines: Rows) -> Any:
    return torch.tensor([list(line["scores"].values()) for line in lines])


def probabilities(data: Path, scratch: Path) -> None:
    pairs = [
        (row["sentence1"], row["sentence2"]) for row in read_table(data / "pair_cad_nli_dev.tsv", "\t")[:40]
    ]
    file = write_rows(
        scratch / "pairs.jsonl", [{"text": first, "text_pair": second} for first, second in pairs]
    )
    ours = scores_in(ringtune("predict", model_name_or_path=MNLI, predict_file=file, dtype="float32"))
    theirs = probabilities_of(AutoModelForSequenceClassification.from_pretrained(MNLI), list(pairs))
    print(f"{len(pairs)} pairs: the probabilities differ by at most {(ours - theirs).abs().max():.1e}")


def intent_rows(data: Path) -> tuple[list[str], Rows, Rows]:
    """The file's first intents. Both sides take the training rows in this order."""
    train, test = (
        [
            {"text": row["text"], "label": row["category"]}
            for row in read_table(data / f"cls_banking77_{part}.csv")
        ]
        for part in ("train", "test")
    )
    intents = sorted(list(dict.fromkeys(row["label"] for row in train))[:INTENTS])
    chance = random.Random(0)
    chosen = [
        row
        for intent in intents
        for row in chance.sample([r for r in train if r["label"] == intent], ROWS_PER_INTENT)
    ]
    chance.shuffle(chosen)
    return intents, chosen, [row for row in test if row["label"] in intents]


def load_classifier(intents: list[str]) -> Any:
    # Only an unquantised model may be loaded with a head of another size.
    with tempfile.TemporaryDirectory() as folder:
        labels = dict(enumerate(intents))
        model = AutoModelForSequenceClassification.from_pretrained(
            MNLI, id2label=labels, ignore_mismatched_sizes=True
        )
        model.save_pretrained(folder)
        return AutoModelForSequenceClassification.from_pretrained(
            folder, quantization_config=NF4, device_map="cpu"
        )


def intents(data: Path, scratch: Path) -> None:
    names, train, test = intent_rows(data)
    summary = ringtune(
        "train",
        model_name_or_path=MNLI,
        train_file=write_rows(scratch / "train.jsonl", train),
        eval_file=write_rows(scratch / "test.jsonl", test),
        output_dir=scratch / "out",
        nproc=2,
        global_batch_size=BATCH,
        shuffle=False,
        json=True,
        **SCHEDULE,
    )[0]
    print(
        f"ringtune, 2 ranks: accuracy {summary['last_evaluation']['eval_accuracy']:.2%} on {len(test)} rows"
    )

    some = test[::40]
    ours = ringtune(
        "predict",
        adapter=scratch / "out",
        predict_file=write_rows(scratch / "some.jsonl", some),
        load_in_4bit=False,
    )
    base = AutoModelForSequenceClassification.from_pretrained(
        MNLI, id2label=dict(enumerate(names)), ignore_mismatched_sizes=True
    )
    theirs = probabilities_of(
        PeftModel.from_pretrained(base, scratch / "out"), [(row["text"],) for row in some]
    )
    print(f"loaded in peft, its probabilities differ by at most {(scores_in(ours) - theirs).abs().max():.1e}")


def intents_in_python(data: Path, scratch: Path) -> None:
    names, train, test = intent_rows(data)
    tokenizer = AutoTokenizer.from_pretrained(MNLI)
    torch.manual_seed(42)
    model = load_classifier(names)
    keep_compute_dtype(model)
    # ringtune replaces the whole head.
    torch.nn.init.normal_(model.classification_head.dense.weight, std=model.config.init_std)
    torch.nn.init.zeros_(model.classification_head.dense.bias)
    targets = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"]
    lora = LoraConfig(
        task_type="SEQ_CLS",
        r=16,
        lora_alpha=32,
        target_modules=targets,
        modules_to_save=["classification_head"],
    )

    def encoded(rows: Rows) -> Rows:
        return [{**tokenizer(row["text"]), "labels": names.index(row["label"])} for row in rows]

    arguments = TrainingArguments(
        str(scratch),
        use_cpu=True,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=32,
        train_sampling_strategy="sequential",
        logging_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **SCHEDULE,
    )
    trainer = Trainer(
        get_peft_model(model, lora),
        arguments,
        data_collator=DataCollatorWithPadding(tokenizer),
        train_dataset=encoded(train),
        preprocess_logits_for_metrics=lambda outputs, _: (
            outputs[0] if isinstance(outputs, tuple) else outputs
        ),
    )
    trainer.train()
    result = trainer.predict(sorted(encoded(test), key=lambda row: len(row["input_ids"])))
    accuracy = (result.predictions.argmax(1) == result.label_ids).mean()
    print(f"transformers + peft + bitsandbytes: accuracy {accuracy:.2%} on {len(test)} rows")


def summaries(data: Path, scratch: Path) -> None:
    rows = list(map(json.loads, (data / "summ_scitldr_train_pairs.derived.jsonl").read_text().splitlines()))
    # A paper may have several rows, so the two parts come from the file's two ends.
    held_out = write_rows(scratch / "held_out.jsonl", rows[-16:])
    ringtune(
        "train",
        model_name_or_path=CNN,
        train_file=write_rows(scratch / "train.jsonl", rows[:48]),
        eval_file=held_out,
        output_dir=scratch / "out",
        eval_on_start=True,
        global_batch_size=4,
        num_train_epochs=1,
        learning_rate=4e-4,
        json=True,
    )
    lines = map(json.loads, (scratch / "out/metrics.jsonl").read_text().splitlines())
    print("held-out loss:", " to ".join(f"{line['eval_loss']:.3f}" for line in lines if "eval_loss" in line))

    some = rows[-4:]
    file = write_rows(scratch / "some.jsonl", some)
    lengths = {"min_new_tokens": 0, "max_new_tokens": 32}
    job = {"adapter": scratch / "out", "load_in_4bit": False, **lengths}
    (metrics,) = ringtune("eval", eval_file=file, **job)
    texts = [line["text"] for line in ringtune("predict", predict_file=file, **job)]
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"])
    scores = [scorer.score(row["summary"], text) for row, text in zip(some, texts, strict=True)]
    for name in scorer.rouge_types:
        theirs = sum(score[name].fmeasure for score in scores) / len(some)
        print(f"{name}: ringtune {metrics[f'eval_{name}']:.6f}, rouge-score {theirs:.6f}")

    tokenizer = AutoTokenizer.from_pretrained(CNN)
    model = PeftModel.from_pretrained(AutoModelForSeq2SeqLM.from_pretrained(CNN), scratch / "out")
    ids = model.generate(
        **tokenizer([row["document"] for row in some], padding=True, return_tensors="pt"), **lengths
    )
    decoded = tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    print(f"beam search: {sum(map(str.__eq__, texts, decoded))} of {len(some)} summaries are transformers'")


PARTS: dict[str, Callable[[Path, Path], None]] = {
    part.__name__: part for part in (probabilities, intents, intents_in_python, summaries)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with banking77, the NLI pairs and SciTLDR")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    for name in given.parts:
        with tempfile.TemporaryDirectory() as scratch_folder:
            PARTS[name](given.data, Path(scratch_folder))
