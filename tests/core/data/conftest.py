"""Small tokenizers, and a way to run data_probe on them."""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.support.paths import built_program

CORPUS = [
    "Question: what colour is the sky? Answer: the sky is blue.",
    "one two three four five six seven",
] * 4


def train_tokenizer(kind):
    tokenizer = Tokenizer(models.BPE())
    if kind == "sentencepiece":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        alphabet = [chr(code) for code in range(10, 127)]
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    size = len(alphabet) + 50
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<pad>"])
    if template := {"sentencepiece": "<s> $A", "appends_eos": "<s> $A </s>"}.get(kind):
        tokenizer.post_processor = processors.TemplateProcessing(
            template, special_tokens=[("<s>", 0), ("</s>", 1)]
        )
    if kind == "bart":
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    return tokenizer


class Workbench:
    """A model folder, a data file and a cache of one test's own."""

    def __init__(self, folder):
        self.folder = folder
        self.model = folder / "model"
        self.data = folder / "data.jsonl"
        self.cache = folder / "cache" / "tokens"
        self.environment = {**os.environ, "RINGTUNE_CACHE": str(self.cache.parent)}
        self.model.mkdir()
        self.use_tokenizer("byte_level")
        (self.model / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')

    def use_tokenizer(self, kind):
        self.tokenizer = train_tokenizer(kind)
        self.save_tokenizer()

    def save_tokenizer(self):
        self.tokenizer.save(str(self.model / "tokenizer.json"))

    def use_encoder_decoder(self):
        self.use_tokenizer("bart")
        (self.model / "config.json").write_text('{"eos_token_id": 1, "is_encoder_decoder": true}')

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def spell(self, ids):
        """The text of a byte-level tokenizer's ids, special tokens included."""
        return decoders.ByteLevel().decode([self.tokenizer.id_to_token(i) for i in ids])

    def save(self, content, name):
        """Makes a file of this text or these bytes the data."""
        self.data = self.folder / name
        self.data.write_bytes(content.encode() if isinstance(content, str) else content)

    def write(self, *rows, path=None):
        (path or self.data).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def start(self, *options, files=None, purpose="train", table=0, positions=4096, threads=2):
        arguments = [
            self.model,
            table,
            positions,
            threads,
            f"--{purpose}_file",
            *(files or [self.data]),
            *options,
        ]
        return subprocess.Popen(
            [built_program("data_probe"), *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=self.environment,
        )

    @staticmethod
    def finish(process):
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        summary, *rows = map(json.loads, output.splitlines())
        inputs = [row["sequences"][0] for row in rows if row["sequences"]]
        return SimpleNamespace(
            **summary,
            ids=[sequence["ids"] for sequence in inputs],
            trained=[sequence["trained"] for sequence in inputs],
            sequences=[[sequence["ids"] for sequence in row["sequences"]] for row in rows],
            names=[summary["labels"][row["label"]][0] for row in rows if row["label"] >= 0],
            prompt_tokens=[row["prompt_tokens"] for row in rows],
            carried=[row["carried"] for row in rows],
            rows=rows,
            errors=errors,
        )

    def prepare(self, *options, **settings):
        return self.finish(self.start(*options, **settings))

    def refusal(self, *options, **settings):
        process = self.start(*options, **settings)
        _, errors = process.communicate(timeout=120)
        assert process.returncode == 2, errors
        return errors


@pytest.fixture
def workbench(tmp_path):
    return Workbench(tmp_path)
