"""The jobs of `make bench`, and the settings of the Python stack that they are compared with."""

import csv
import json
import random
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.contenders import Recipe, Row, execute

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# bitsandbytes cannot load a model with a head of another size, so both sides get a copy that has one.
NEW_HEAD = """
import sys
from transformers import AutoModelForSequenceClassification as Model, AutoTokenizer
name, folder, *labels = sys.argv[1:]
names = {"id2label": dict(enumerate(labels)), "label2id": {label: i for i, label in enumerate(labels)}}
Model.from_pretrained(name, ignore_mismatched_sizes=True, **names).save_pretrained(folder)
AutoTokenizer.from_pretrained(name).save_pretrained(folder)
"""


def json_lines(path: Path) -> list[Row]:
    with path.open() as file:
        return list(map(json.loads, file))


def intents(path: Path) -> list[Row]:
    """The file is sorted by intent."""
    with path.open(newline="") as file:
        rows = [{"text": row["text"], "label": row["category"]} for row in csv.DictReader(file)]
    random.Random(0).shuffle(rows)
    return rows


def plain_summaries(path: Path) -> list[Row]:
    """T5 has no tokens for many symbols, and an answer that holds one is refused."""
    return [row for row in json_lines(path) if re.fullmatch(r"[\w ,.:;'()?-]+", row["summary"], re.ASCII)]


def chat_pairs(path: Path) -> list[Row]:
    """From ShareGPT's form to TRL's."""
    roles = {"human": "user", "gpt": "assistant", "system": "system"}

    def messages(turns: list[Row]) -> list[Row]:
        return [{"role": roles[turn["from"]], "content": turn["value"]} for turn in turns]

    return [
        {
            "prompt": messages(row["conversations"]),
            "chosen": messages([row["chosen"]]),
            "rejected": messages([row["rejected"]]),
        }
        for row in json.loads(path.read_text())
    ]


def long_passages(path: Path) -> list[Row]:
    text, length = path.read_text(), 20_000
    return [{"text": text[first : first + length]} for first in range(0, len(text) - length, length)]


@dataclass(frozen=True)
class Benchmark:
    model: str
    file: str
    read: Callable[[Path], list[Row]]
    batch: int
    max_length: int
    steps: int
    best: Recipe  # what --search found
    is_causal: bool = True
    has_decoder: bool = True
    most_at_once: int = 16  # rows that the Python stack has the memory for

    def usual(self) -> Recipe:
        return Recipe(self.batch, load_in_4bit=True, gradient_checkpointing=True)

    def candidates(self) -> list[Recipe]:
        """For the fastest setting, without torch.compile."""
        sizes = [size for size in (1, 2, 4, 8, 16) if size <= min(self.batch, self.most_at_once)]
        padded = [Recipe(size, by_length=1 < size < self.batch) for size in sizes]
        return padded + [Recipe(size, padding_free=True) for size in sizes if self.is_causal]

    def model_for(self, records: list[Row], scratch: Path) -> str:
        if "label" not in records[0]:
            return self.model
        folder = str(scratch / "model")
        execute(
            [sys.executable, "-c", NEW_HEAD, self.model, folder, *sorted({row["label"] for row in records})]
        )
        return folder


DOLLY = Benchmark(
    SMOLLM2,
    "instruct_dolly_1000.jsonl",
    json_lines,
    8,
    512,
    3,
    Recipe(2, padding_free=True, torch_compile=True),
)
BENCHMARKS = {
    "dolly": DOLLY,
    "banking77": Benchmark(
        "facebook/bart-large-mnli",
        "cls_banking77_train.csv",
        intents,
        16,
        512,
        3,
        Recipe(8, by_length=True),
        False,
    ),
    "scitldr": Benchmark(
        "facebook/bart-large-cnn",
        "summ_scitldr_train_pairs.derived.jsonl",
        json_lines,
        4,
        512,
        3,
        Recipe(2, by_length=True),
        False,
    ),
    "roberta": Benchmark(
        "FacebookAI/roberta-base",
        "cls_banking77_train.csv",
        intents,
        32,
        512,
        3,
        Recipe(16, by_length=True),
        False,
        False,
    ),
    "t5": Benchmark(
        "google/flan-t5-small",
        "summ_scitldr_train_pairs.derived.jsonl",
        plain_summaries,
        8,
        512,
        3,
        Recipe(2, by_length=True),
        False,
    ),
    "dpo": Benchmark(
        SMOLLM2,
        "dpo_en_demo.json",
        chat_pairs,
        4,
        1024,
        3,
        Recipe(1, torch_compile=True),
        False,
        most_at_once=2,
    ),
    "long": Benchmark(SMOLLM2, "text_alice.txt", long_passages, 1, 4096, 2, Recipe(1)),
}
# Needs no data folder, and does not wait minutes for torch.compile.
DEMO = replace(DOLLY, file="demo.jsonl", best=Recipe(1))
