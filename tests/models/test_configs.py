"""A field that changes the arithmetic is implemented, or refused by name."""

import json
import shutil

import pytest
import torch
from transformers import AutoConfig

from tests.support import reference
from tests.support.program import answers, run, the_error
from tests.support.tiny import edit_json, make_tiny, model_class


@pytest.mark.parametrize(
    ("family", "field", "value"),
    [
        ("phi", "qk_layernorm", True),
        ("phi", "hidden_act", "silu"),
        ("t5", "feed_forward_proj", "gated-silu"),
        ("t5", "relative_attention_num_buckets", 2),
        ("m2m_100", "encoder_layerdrop", 0.05),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("roberta", "pad_token_id", 95),
        ("distilbert", "n_heads", 5),
        ("modernbert", "classifier_pooling", "max"),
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
        ("gemma2", "hidden_activation", "relu"),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("gemma4_text", "num_kv_shared_layers", 1),
        ("gemma4_text", "per_layer_config", {"0": {"head_dim": 16}}),
        ("mixtral", "router_jitter_noise", 0.01),
        ("qwen3_moe", "num_experts_per_tok", 6),
        ("qwen3_5_moe_text", "linear_num_key_heads", 3),
        ("smollm3", "no_rope_layers", [1]),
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
        (
            "gemma3_text",
            ["rope_parameters", "layer_types"],
            {
                "sliding_window_pattern": 2,
                "rope_theta": 300.0,
                "rope_local_base_freq": 40.0,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            },
        ),
        ("gemma4_text", ["per_layer_config"], {"global_head_dim": 16, "num_global_key_value_heads": 1}),
        (
            "phi3",
            ["rope_parameters"],
            {
                "original_max_position_embeddings": 90,
                "rope_scaling": {"type": "longrope", "short_factor": [2.0] * 5, "long_factor": [9.0] * 5},
            },
        ),
        ("smollm3", ["no_rope_layers", "layer_types"], {"use_sliding_window": True, "sliding_window": 5}),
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


@pytest.mark.parametrize(
    "family", ["gemma2", "gemma3", "phi3", "mistral3", "smollm3", "qwen3_5", "mixtral", "gemma4"]
)
def test_full_sizes_get_lora_of_the_size_that_transformers_layers_call_for(family, tiny, tmp_path):
    """A class's defaults are those of a published model."""
    config = AutoConfig.for_model(family)
    config.save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tiny.model / name, tmp_path)
    with torch.device("meta"):
        blocks = model_class("causal_lm", config).from_config(config).get_decoder()
    expected = sum(
        sum(module.weight.shape) for module in blocks.modules() if isinstance(module, torch.nn.Linear)
    )
    for name, experts in blocks.named_parameters():
        if ".experts." in name:
            expected += len(experts) * sum(experts.shape[1:]) * (2 if "gate_up" in name else 1)

    job = {"model_name_or_path": tmp_path, "train_file": tiny.data, "random_init": True, "lora_r": 256}
    (plan,) = answers(
        "plan", **job, device=None, gpu="h200", gpus_per_node=1, host_memory_limit="999GiB", json=True
    )
    assert plan["memory"]["gradients"] == 4 * 256 * expected


@pytest.mark.parametrize(("family", "task"), [("bart", "causal_lm"), ("llama", "seq2seq")])
def test_a_task_must_suit_the_model(family, task, tmp_path):
    tiny = make_tiny(tmp_path, family=family)
    message = the_error(run("preview", **{**tiny.options, "adapter": None}, task=task))
    suitable = message.partition("its task is")[2]
    assert "classification" in suitable
    assert task not in suitable
