"""Each family and task against transformers + peft + bitsandbytes, in float32, from the same start."""

import numpy as np
import pytest

from tests.support import reference
from tests.support.against_transformers import (
    assert_full_fine_tuning_agrees,
    assert_generation_agrees,
    assert_qlora_agrees,
)
from tests.support.architectures import FAMILIES
from tests.support.program import answers
from tests.support.tiny import make_rows, make_tiny, write_rows

YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 3.0, "original_max_position_embeddings": 32}
CLASSIFY = {"task": "classification"}

CASES = {
    **{family: {"family": family} for family in FAMILIES if family != "llama"},
    **{f"{family} classifier": {"family": family, **CLASSIFY} for family in FAMILIES},
    **{f"{family} regression": {"family": family, "task": "regression"} for family in ("llama", "bart")},
    "qwen3, yarn and biases": {
        "family": "qwen3",
        "config": {"rope_parameters": YARN, "attention_bias": True},
    },
    "qwen2, yarn's settings": {
        "family": "qwen2",
        "config": {
            "rope_parameters": {
                **YARN,
                "beta_fast": 4.0,
                "beta_slow": 0.5,
                "truncate": False,
                "attention_factor": 1.3,
            }
        },
    },
    "bart, scaled and tanh": {
        "family": "bart",
        "config": {"scale_embedding": True, "activation_function": "gelu_new"},
    },
    "bart, decoder only": {
        "family": "bart",
        "lora": {"target_modules": r".*decoder.*1\.encoder_attn\.(v|q)_proj"},
    },
    "bart, frozen head with lora": {
        "family": "bart",
        **CLASSIFY,
        "lora": {"modules_to_save": None, "target_modules": ["out_proj", "v_proj"]},
        "load_in_4bit": False,
    },
    "saved embedding, tied head": {"lora": {"modules_to_save": ["embed_tokens", "norm"]}},
    "saved head with a bias": {"family": "phi", "lora": {"modules_to_save": ["lm_head", "final_layernorm"]}},
    "saved mlp": {"lora": {"modules_to_save": ["mlp"], "target_modules": ["q_proj"]}, "load_in_4bit": False},
}


@pytest.mark.parametrize("case", CASES)
def test_qlora_agrees_with_the_python_stack(case, tmp_path):
    making = dict(CASES[case])
    bits = {"load_in_4bit": making.pop("load_in_4bit", True)}
    tiny = make_tiny(tmp_path, **making)
    assert_qlora_agrees(tiny, tmp_path, **bits)


@pytest.mark.parametrize(
    "making",
    [
        {"config": {"pad_token_id": 0}},
        {"family": "qwen3", **CLASSIFY},
        {"family": "phi", "config": {"partial_rotary_factor": 1.0}},
        {"family": "bart"},
        {"family": "bart", **CLASSIFY},
        {"task": "regression"},
    ],
    ids=str,
)
def test_full_fine_tuning_agrees_with_trainer(making, tmp_path):
    tiny = make_tiny(tmp_path, **making)
    assert_full_fine_tuning_agrees(tiny, tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "search", [{"num_beams": 1}, {"num_beams": 3, "no_repeat_ngram_size": 2, "length_penalty": 2.0}], ids=str
)
def test_generates_what_transformers_does(family, search, tmp_path):
    tiny = make_tiny(tmp_path, family=family, rows=6)
    assert_generation_agrees(tiny, search)


def test_bart_classifies_pairs_whatever_eos_tokens_they_hold(tmp_path):
    """transformers refuses a batch whose rows differ in their EOS tokens, so it gets them singly."""
    tiny = make_tiny(tmp_path, family="bart", **CLASSIFY)
    rows = make_rows("classification", 6)
    write_rows(
        tiny.data, [{**row, "text_pair": "a </s> b" * (number % 3) + "c"} for number, row in enumerate(rows)]
    )
    found = answers("predict", adapter=tiny.adapter, model_name_or_path=tiny.model, predict_file=tiny.data)
    model = reference.load(tiny.model, tiny.adapter, load_in_4bit=False, task=tiny.task)
    for line, row in zip(found, tiny.rows(), strict=True):
        scores = np.exp(reference.logits(model, [row])[0])
        np.testing.assert_allclose(list(line["scores"].values()), scores / scores.sum(), rtol=1e-4)
        assert line["label"] == max(line["scores"], key=line["scores"].get)
