"""Llama against transformers + peft + bitsandbytes, in float32, from the same adapter."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import agreement, reference
from tests.support.architectures import ALIGNED
from tests.support.program import read_adapter, train
from tests.support.tiny import edit_json, make_tiny

LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
TEN_STEPS = {
    "max_steps": 10,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "learning_rate": 2e-3,
    "warmup_steps": 2,
    "weight_decay": 0.1,
    "max_grad_norm": 0.4,
}
PLAIN = {"load_in_4bit": False}


def as_transformers_4_wrote_it(tiny):
    path = tiny.model / "config.json"
    rope = json.loads(path.read_text())["rope_parameters"]
    theta = rope.pop("rope_theta")
    edit_json(path, ["rope_parameters", "dtype"], rope_theta=theta, rope_scaling=rope, torch_dtype="float32")


def with_weights(change):
    def rewrite(tiny):
        path = tiny.model / "model.safetensors"
        save_file(change(load_file(path)), path, {"format": "pt"})

    return rewrite


def rope(kind, **fields):
    return {"config": {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **fields}}}


# name: how the model is made, how it is quantised, and what is then done to its files
CASES = {
    "nf4 with double quantisation": ({}, {}, None),
    "nf4": ({}, {"bnb_4bit_use_double_quant": False}, None),
    "plain lora": ({}, PLAIN, None),
    "aligned, bfloat16 shards": (
        {"config": ALIGNED, "dtype": torch.bfloat16, "shard_size": "30KB"},
        {},
        None,
    ),
    "untied, biased, float16 file": (
        {
            "config": {
                "tie_word_embeddings": False,
                "attention_bias": True,
                "mlp_bias": True,
                "num_key_value_heads": 6,
            },
            "dtype": torch.float16,
        },
        PLAIN,
        None,
    ),
    "llama3 rope": (rope("llama3", **LLAMA3), {}, None),
    "llama3 rope, old config": (rope("llama3", **LLAMA3), PLAIN, as_transformers_4_wrote_it),
    "linear rope": (rope("linear", factor=2.0), PLAIN, None),
    "some modules, own ranks, rslora": (
        {
            "lora": {
                "target_modules": ["q_proj", "v_proj", "up_proj"],
                "rank_pattern": {"v_proj": 3},
                "alpha_pattern": {"1.mlp.up_proj": 20},
                "exclude_modules": ["0.mlp.up_proj"],
                "use_rslora": True,
            }
        },
        {},
        None,
    ),
    "last layer only": (
        {"lora": {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [1]}},
        {},
        None,
    ),
    "pattern of modules": ({"lora": {"target_modules": r".*\.0\..*(o|gate)_proj"}}, PLAIN, None),
    "tied under the head's name": (
        {},
        PLAIN,
        with_weights(lambda w: {k.replace("model.embed_tokens", "lm_head"): v for k, v in w.items()}),
    ),
    "tied in the config only": (
        {},
        PLAIN,
        with_weights(lambda w: {**w, "lm_head.weight": w["model.embed_tokens.weight"].flip(0)}),
    ),
    "no model prefix": (
        {},
        PLAIN,
        with_weights(lambda w: {k.removeprefix("model."): v for k, v in w.items()}),
    ),
}


def our_first_gradients(tiny, output_dir, **options):
    result = train(
        output_dir, **tiny.options, **agreement.SHOW_GRADIENTS, shuffle=False, global_batch_size=4, **options
    )
    return agreement.gradients(result, read_adapter(tiny.adapter))


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_the_python_stack(case, tmp_path):
    making, quantisation, rewrite = CASES[case]
    tiny = make_tiny(tmp_path, **making)
    if rewrite:
        rewrite(tiny)
    rows = tiny.rows()
    model = reference.load(tiny.model, tiny.adapter, **quantisation)
    logits_before = reference.logits(model, rows)

    found = our_first_gradients(tiny, tmp_path / "first", **quantisation)
    gradient_error = agreement.assert_tensors_agree(found, reference.first_gradients(model, rows[:4]), 1e-4)

    ours = train(tmp_path / "out", **tiny.options, **TEN_STEPS, **quantisation, shuffle=False)
    theirs = reference.train(model, rows, **TEN_STEPS)
    agreement.assert_same_result(ours, theirs, read_adapter(tiny.adapter), agreement.WITH_THE_REFERENCE)
    np.testing.assert_allclose(ours.column("learning_rate"), theirs.column("learning_rate"), rtol=1e-12)
    assert max(ours.column("grad_norm")) > TEN_STEPS["max_grad_norm"], "clipping never came into play"

    # peft only warns of names that it does not know, so the logits are the proof that it loaded ours.
    expected = reference.logits(model, rows)
    reloaded = reference.logits(reference.load(tiny.model, tmp_path / "out", **quantisation), rows)
    logit_error = agreement.relative_error(reloaded, expected)
    print("first gradients:", gradient_error, "logits:", logit_error)
    assert logit_error < 1e-4
    assert agreement.relative_error(logits_before, expected) > 1e-2


def test_one_negated_gradient_fails_the_comparison(tiny, tmp_path):
    model = reference.load(tiny.model, tiny.adapter)
    model.get_parameter(
        "base_model.model.model.layers.0.self_attn.k_proj.lora_A.default.weight"
    ).register_hook(torch.neg)
    names_that_tensor = r"tensors differ.*layers\.0\.self_attn\.k_proj\.lora_A"

    wrong = reference.first_gradients(model, tiny.rows()[:4])
    with pytest.raises(AssertionError, match=names_that_tensor):
        agreement.assert_tensors_agree(our_first_gradients(tiny, tmp_path / "first"), wrong, 1e-4)

    ours = train(tmp_path / "out", **tiny.options, **TEN_STEPS, shuffle=False)
    theirs = reference.train(model, tiny.rows(), **TEN_STEPS)
    with pytest.raises(AssertionError, match=names_that_tensor):
        agreement.assert_same_result(ours, theirs, read_adapter(tiny.adapter), agreement.WITH_THE_REFERENCE)


def test_is_near_bitsandbytes_native_double_quantisation(tmp_path):
    """That back end puts about one scale code in 500 a step from the nearest, so this takes many blocks."""
    tiny = make_tiny(
        tmp_path, {**ALIGNED, "hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.05}
    )
    model = reference.load(tiny.model, tiny.adapter, native_scale_codes=True)
    expected = reference.first_gradients(model, tiny.rows()[:4])
    print(agreement.assert_tensors_agree(our_first_gradients(tiny, tmp_path / "out"), expected, 2e-3))


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("linear", {}),
        ("cosine", {}),
        ("cosine_with_restarts", {"num_cycles": 2}),
        ("polynomial", {}),
        ("polynomial", {"power": 2, "lr_end": 1e-4}),
        ("constant", {}),
        ("constant_with_warmup", {}),
        ("inverse_sqrt", {}),
        ("cosine_with_min_lr", {"min_lr": 2e-4, "num_cycles": 0.4}),
        ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.1, "warmup_lr_rate": 0.2}),
        ("warmup_stable_decay", {"num_decay_steps": 3, "min_lr_ratio": 0.1, "warmup_type": "cosine"}),
        ("warmup_stable_decay", {"num_decay_steps": 3, "num_stable_steps": 1, "decay_type": "1-sqrt"}),
    ],
)
def test_schedules_and_epochs_are_trainers(kind, arguments, tiny, tmp_path):
    settings = {
        "lr_scheduler_type": kind,
        "lr_scheduler_kwargs": json.dumps(arguments),
        "learning_rate": 1e-3,
        "warmup_steps": 0.3,
        "num_train_epochs": 1.6,
        "per_device_train_batch_size": 3,
    }
    ours = train(tmp_path, **tiny.options, **settings, **PLAIN, shuffle=False)
    theirs = reference.train(reference.load(tiny.model, tiny.adapter, **PLAIN), tiny.rows(), **settings)
    for column in ("step", "epoch", "learning_rate"):
        np.testing.assert_allclose(ours.column(column), theirs.column(column), rtol=1e-9, err_msg=column)
