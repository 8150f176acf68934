"""SmolLM3-3B against transformers. It needs 6 GB of disk and 16 GB of memory, so only `make test-real-model` runs it."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.core.text import probe, samples
from tests.support.program import answers
from tests.support.tiny import write_rows

NAME = "HuggingFaceTB/SmolLM3-3B"
TEXTS = [
    "A ring all-reduce passes each part of a gradient round the ring twice: once to sum it, and once to share it.",
    "def mean(values):\n    return sum(values) / len(values)\n\nprint(mean([3, 4, 8]))  # 5.0",
]
CHAT = [
    {"role": "system", "content": "/no_think"},
    {"role": "user", "content": "Name three rivers of Europe."},
]
NEW_TOKENS = 16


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
