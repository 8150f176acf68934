"""Published models against transformers, for `make test-real-model`. It needs 16 GB of memory."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from peft import PeftModel
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from tests.core.text import probe, samples
from tests.core.text.test_real_tokenizers import every_real_text
from tests.support.paths import needs_real_inputs
from tests.support.program import answers, train
from tests.support.tiny import write_rows

NAME = "HuggingFaceTB/SmolLM3-3B"
TEXTS = [
    "A ring all-reduce passes each part of a gradient round twice: once to sum it, and once to share it.",
    "def mean(values):\n    return sum(values) / len(values)\n\nprint(mean([3, 4, 8]))  # 5.0",
]
CHAT = [
    {"role": "system", "content": "/no_think"},
    {"role": "user", "content": "Name three rivers of Europe."},
]
NEW_TOKENS = 16
ENCODERS = [
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-cased",
    "answerdotai/ModernBERT-base",
    "distilbert/distilbert-base-uncased",
]
T5S = ["google/flan-t5-small", "google-t5/t5-small"]


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download(NAME, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))


def test_the_tokenizer_gives_the_references_ids(folder):
    probe.assert_encodes_alike(
        folder / "tokenizer.json", samples.random_texts(5000, 0, ["<think>", "<|im_end|>"])
    )


def test_the_loss_and_a_greedy_answer_are_transformers(folder, tmp_path):
    job = {"model_name_or_path": folder, "load_in_4bit": False, "dtype": "float32"}
    write_rows(tmp_path / "texts.jsonl", [{"text": text} for text in TEXTS])
    write_rows(tmp_path / "chat.jsonl", [{"messages": CHAT}])
    (scores,) = answers("eval", **job, eval_file=tmp_path / "texts.jsonl")
    (answer,) = answers(
        "predict", **job, predict_file=tmp_path / "chat.jsonl", do_sample=False, max_new_tokens=NEW_TOKENS
    )

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    rows = [tokenizer(text + tokenizer.eos_token, return_tensors="pt").input_ids for text in TEXTS]
    with torch.no_grad():
        summed = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows)
    expected = summed / sum(ids.numel() - 1 for ids in rows)
    print(
        f"the loss is {scores['eval_loss']}, and transformers' {expected}; the answer is {answer['text']!r}"
    )
    assert scores["eval_loss"] == pytest.approx(expected, rel=1e-5)

    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)[
        0, prompt["input_ids"].numel() :
    ]
    assert answer["text"] == tokenizer.decode(ids, skip_special_tokens=True)


@needs_real_inputs
@pytest.mark.parametrize("name", ENCODERS + T5S)
def test_all_real_text_gets_transformers_ids(name, tmp_path):
    texts = every_real_text(step=1)
    data = write_rows(
        tmp_path / "rows.jsonl", [{"text": text, "label": row % 2} for row, text in enumerate(texts)]
    )
    found = [
        row["input_ids"]
        for row in answers("preview", model_name_or_path=name, train_file=data, max_length=512, json=True)
    ]
    probe.assert_same(
        texts, found, AutoTokenizer.from_pretrained(name)(texts, truncation=True, max_length=512).input_ids
    )
    print(f"{name}: {len(texts)} texts, {sum(map(len, found))} tokens")
    odd = samples.random_texts(5000, 0, ["</s>", "[SEP]"])
    probe.assert_encodes_alike(hf_hub_download(name, "tokenizer.json"), [max(texts, key=len), *odd])


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_with_a_new_head_gives_transformers_outputs(name, tmp_path):
    """The pairs are longer than ModernBERT's window."""
    rows = [
        {"text": text * 3, "text_pair": other, "score": len(text) / 30}
        for text, other in (TEXTS, TEXTS[::-1])
    ]
    data, out = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    train(out, model_name_or_path=name, train_file=data, task="regression", load_in_4bit=False, max_steps=3)
    found = [line["score"] for line in answers("predict", adapter=out, predict_file=data)]

    model = PeftModel.from_pretrained(
        AutoModelForSequenceClassification.from_pretrained(name, num_labels=1), out
    )
    tokenizer = AutoTokenizer.from_pretrained(out)
    expected = [
        model(**tokenizer(row["text"], row["text_pair"], return_tensors="pt")).logits.item() for row in rows
    ]
    print(f"{name}: the outputs are {found}, and transformers' {expected}")
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", T5S)
def test_t5_gives_transformers_loss_and_answer(name, tmp_path):
    source, target = (
        "translate English to German: " + " ".join(6 * TEXTS[:1]),
        "Ein Ring summiert jeden Teil zweimal.",
    )
    data = write_rows(tmp_path / "rows.jsonl", [{"source": source, "target": target}])
    job = {"model_name_or_path": name, "max_new_tokens": NEW_TOKENS}
    (scores,), (answer,) = (
        answers("eval", **job, eval_file=data),
        answers("predict", **job, predict_file=data),
    )

    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    expected = model(**tokenizer(source, text_target=target, return_tensors="pt")).loss.item()
    print(f"{name}: the loss is {scores['eval_loss']}, and transformers' {expected}; {answer['text']!r}")
    assert scores["eval_loss"] == pytest.approx(expected, abs=1e-3)
    ids = model.generate(**tokenizer(source, return_tensors="pt"), max_new_tokens=NEW_TOKENS)[0]
    assert answer["text"] == tokenizer.decode(ids, skip_special_tokens=True)
