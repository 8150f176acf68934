"""A field that changes the arithmetic is implemented, or refused by name."""

import json

import pytest

from tests.support import reference
from tests.support.program import answers, run, the_error
from tests.support.tiny import edit_json, make_tiny


@pytest.mark.parametrize(
    ("family", "field", "value"),
    [
        ("phi", "qk_layernorm", True),
        ("phi", "hidden_act", "relu"),
        ("phi", "rope_scaling", {"type": "longrope"}),
        ("bart", "encoder_layerdrop", 0.1),
        ("bart", "normalize_before", True),
        ("bart", "activation_function", "swish"),
        ("bart", "dropout", 1),
        ("bart", "decoder_attention_heads", 5),
        ("bart", "decoder_start_token_id", 331),
        ("qwen2", "layer_types", ["full_attention", "linear_attention"]),
        ("qwen3", "rope_scaling", {"type": "dynamic", "factor": 2}),
        ("qwen3", "is_causal", False),
        ("mistral", "sliding_window", 0),
        ("mistral", "quantization_config", {"quant_method": "gptq", "bits": 4}),
        ("mistral", "quantization_config", {"quant_method": "bitsandbytes", "load_in_8bit": True}),
    ],
)
def test_is_refused_by_name(family, field, value, tmp_path):
    tiny = make_tiny(tmp_path, family=family)
    edit_json(tiny.model / "config.json", **{field: value})
    message = the_error(run("preview", **tiny.options))
    assert field in message
    assert "config.json" in message


@pytest.mark.parametrize(
    ("family", "removed", "changes"),
    [
        ("mistral", [], {"sliding_window": None}),
        ("qwen2", ["layer_types"], {}),
        ("qwen2", ["layer_types"], {"use_sliding_window": False}),
        ("qwen2", [], {"layer_types": ["sliding_attention", "full_attention"]}),
        (
            "qwen3",
            ["rope_parameters"],
            {"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 24}},
        ),
        ("phi", ["rope_parameters"], {"partial_rotary_factor": 0.6, "rope_theta": 300.0}),
        ("phi", ["rope_parameters"], {"rope_scaling": {"type": "linear", "factor": 2.0}}),
    ],
    ids=json.dumps,
)
def test_is_read_as_transformers_reads_it(family, removed, changes, tmp_path):
    tiny = make_tiny(tmp_path, family=family)
    edit_json(tiny.model / "config.json", removed, **changes)
    (found,) = answers("eval", model_name_or_path=tiny.model, eval_file=tiny.data)
    expected = reference.load(tiny.model, None, load_in_4bit=False)(
        **reference.padded(tiny.rows())
    ).loss.item()
    assert found["eval_loss"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("family", "task"), [("bart", "causal_lm"), ("llama", "seq2seq")])
def test_a_task_must_suit_the_model(family, task, tmp_path):
    tiny = make_tiny(tmp_path, family=family)
    message = the_error(run("preview", **{**tiny.options, "adapter": None}, task=task))
    suitable = message.partition("its task is")[2]
    assert "classification" in suitable
    assert task not in suitable
