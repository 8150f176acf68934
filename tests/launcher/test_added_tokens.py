"""Tokens that a job adds, and adapters that others saved with tables of their own."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.support import agreement, reference
from tests.support.against_transformers import assert_merge_agrees, assert_qlora_agrees
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.resuming import assert_identical
from tests.support.simulated import on_gpu
from tests.support.tiny import make_tiny, make_tokenizer, write_rows

TOKENS = ["<|think|>", "<|done|>"]
KNOWN = make_tokenizer().get_vocab_size()
ROW = {"prompt": "ring", "completion": "<|think|> tune<|done|>"}


@pytest.mark.parametrize(("tied", "spare_rows"), [(True, 0), (False, 1), (False, 9)])
def test_new_tokens_are_learnt_and_load_by_the_cards_lines(tied, spare_rows, tmp_path):
    tiny, out = (
        make_tiny(tmp_path, {"tie_word_embeddings": tied, "vocab_size": KNOWN + spare_rows}),
        tmp_path / "out",
    )
    write_rows(tiny.data, [ROW])
    job = {**tiny.options, "adapter": None, "additional_special_tokens": TOKENS, "load_in_4bit": False}
    job |= {"max_steps": 40, "learning_rate": 2e-2, "save_steps": 20}
    ours = train(out, **job)
    rows = {name: tensor.shape for name, tensor in ours.adapter.items() if "lora_" not in name}
    assert list(rows.values()) == [(2, 42)] * (1 if tied else 2), "only the new rows are trained"

    names = {}
    exec(re.search(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)[1], names)
    model, tokenizer = names["model"], names["tokenizer"]
    assert tokenizer.convert_tokens_to_ids(TOKENS) == [KNOWN, KNOWN + 1]
    inputs = tokenizer("ring", return_tensors="pt")
    assert (
        tokenizer.decode(model.generate(**inputs, max_new_tokens=9)[0]) == f"<s>ring{ROW['completion']}</s>"
    )

    train(tmp_path / "resumed", **job, resume_from_checkpoint=out / "checkpoint-20")
    assert_identical(tmp_path / "resumed", out)
    (tiny.model / "tokenizer.json").write_bytes((out / "tokenizer.json").read_bytes())
    merged = assert_merge_agrees(replace(tiny, adapter=out), tmp_path / "merged", model)
    assert (merged.config.vocab_size, merged.config.tie_word_embeddings) == (KNOWN + max(2, spare_rows), tied)


@pytest.mark.parametrize("use_peft", [True, False])
def test_new_rows_start_from_the_mean_of_the_known_ones(use_peft, tmp_path):
    tiny = make_tiny(tmp_path, {"tie_word_embeddings": False, "vocab_size": KNOWN + 1})
    job = {**tiny.options, "adapter": None, "additional_special_tokens": TOKENS, "use_peft": use_peft}
    saved = train(tmp_path / "out", **job, max_steps=1, learning_rate=1e-30).adapter
    for module in ("model.embed_tokens", "lm_head"):
        (found,) = (tensor for name, tensor in saved.items() if module in name)
        mean = read_adapter(tiny.model)[f"{module}.weight"][:KNOWN].mean(0)
        np.testing.assert_allclose(found[-2:], [mean, mean], atol=1e-6)


def test_a_borrowed_template_brings_the_tokens_that_it_writes(own_tiny, tmp_path):
    lender = tmp_path / "lender"
    lender.mkdir()
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens(["<|unused|>", "<|turn|>", "<|end|>"])
    tokenizer.save(str(lender / "tokenizer.json"))
    (lender / "chat_template.jinja").write_text(
        "{% for m in messages %}<|turn|>{{ m.role }} {{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant {% endif %}"
    )
    chat = [{"role": "user", "content": "ring"}, {"role": "assistant", "content": "tune the rank"}]
    write_rows(own_tiny.data, [{"messages": chat}])
    out = tmp_path / "out"
    job = {**own_tiny.options, "adapter": None, "chat_template": lender, "max_steps": 40, "save_steps": 20}
    ours = train(out, **job, learning_rate=2e-2)
    assert ours.summary["options"]["additional_special_tokens"] == ["<|turn|>", "<|end|>"]
    assert AutoTokenizer.from_pretrained(out).encode("<|end|>", add_special_tokens=False) == [KNOWN + 1]
    assert answers("predict", adapter=out, predict_file=own_tiny.data) == [{"text": "tune the rank"}]
    train(tmp_path / "resumed", **job, learning_rate=2e-2, resume_from_checkpoint=out / "checkpoint-20")
    assert_identical(tmp_path / "resumed", out)


def test_a_token_that_only_the_tokenizers_config_declares_keeps_its_id(own_tiny, tmp_path):
    settings = json.loads((own_tiny.model / "tokenizer_config.json").read_text())
    (own_tiny.model / "tokenizer_config.json").write_text(json.dumps({**settings, "pad_token": "<pad>"}))
    train(
        tmp_path / "out",
        **own_tiny.options | {"adapter": None},
        additional_special_tokens=TOKENS,
        max_steps=1,
    )
    saved = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    assert [saved.token_to_id(token) for token in ["<pad>", *TOKENS]] == [KNOWN, KNOWN + 1, KNOWN + 2]


def test_a_saved_adapter_takes_no_further_tokens(tiny, tmp_path):
    assert "ringtune merge" in the_error(
        run("train", **tiny.options, additional_special_tokens=TOKENS, output_dir=tmp_path)
    )


USED = [1, 5, 270]  # the EOS is in every row
# name: whether the model is tied, the rows that its vocabulary was resized to, and peft's settings
FOREIGN = {
    "grown, frozen": (True, 340, {}),
    "shrunk, both saved": (False, 325, {"modules_to_save": ["embed_tokens", "lm_head"]}),
    "grown, embedding saved": (True, 340, {"modules_to_save": ["embed_tokens"]}),
    "grown, trained rows": (True, 340, {"trainable_token_indices": [*USED, 335]}),
    "rows of each table": (
        False,
        331,
        {"trainable_token_indices": {"embed_tokens": [0, 270], "lm_head": USED}},
    ),
    "saved and tied": (True, 331, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "lora on a tied head": (True, 331, {"target_modules": ["q_proj", "lm_head"]}),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", FOREIGN)
def test_an_adapter_with_tables_of_its_own_trains_on_and_merges(case, tmp_path, monkeypatch):
    tied, rows, settings = FOREIGN[case]
    tiny = make_tiny(tmp_path, {"tie_word_embeddings": tied})
    base = reference.load(tiny.model, None, load_in_4bit=False)
    base.resize_token_embeddings(rows, mean_resizing=False)
    model = get_peft_model(
        base, LoraConfig(**{"task_type": "CAUSAL_LM", "target_modules": ["q_proj"], **settings})
    )
    for parameter in reference.trained(model).values():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(tiny.adapter)

    load = reference.PeftModel.from_pretrained

    def resized_first(base, *arguments, **keywords):
        base.resize_token_embeddings(rows, mean_resizing=False)
        return load(base, *arguments, **keywords)

    monkeypatch.setattr(reference.PeftModel, "from_pretrained", resized_first)
    assert_qlora_agrees(tiny, tmp_path, load_in_4bit=False)
    assert_merge_agrees(tiny, tmp_path / "merged", model)


def test_trained_rows_and_lora_on_the_head_on_the_simulated_gpu(tmp_path):
    lora = {"target_modules": ["q_proj", "lm_head"], "trainable_token_indices": [0, 270]}
    tiny = make_tiny(tmp_path, {"tie_word_embeddings": False}, lora)
    job = {**tiny.options, "max_steps": 2, "dtype": "float32", "adam_epsilon": 1e-6, "save_steps": 1}
    found = train(tmp_path / "gpu", **job, **on_gpu(), stream_weights=True)
    agreement.assert_same_result(found, train(tmp_path / "cpu", **job), read_adapter(tiny.adapter))
