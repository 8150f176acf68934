"""`merge --format gguf`: llama.cpp must compute what transformers + peft do with the adapter."""

import pytest
import torch
from tokenizers import Tokenizer

from tests.core.text import pipelines, samples
from tests.support import agreement, reference
from tests.support.architectures import ALIGNED, GEMMA3, GEMMA4_SHARING, MINISTRAL3, QWEN3_5
from tests.support.llama_cpp import needs_llama_cpp, serving
from tests.support.program import answers, run, the_error, train
from tests.support.tiny import make_tiny, write_rows

# llama.cpp looks GELU up in a table of float16.
TOLERANCE = 3e-3
WHOLE_HEADS = {"hidden_size": 60}
SQUARE_STATES = {"linear_value_head_dim": 8, "linear_key_head_dim": 8}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "original_max_position_embeddings": 16,
}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 24}
# What makes each tiny model one that llama.cpp can run.
MODELS = {
    "llama": {
        "attention_bias": True,
        "rope_parameters": LLAMA3_ROPE | {"low_freq_factor": 1, "high_freq_factor": 4},
    },
    "mistral": {"sliding_window": None, "tie_word_embeddings": False},
    "mistral3": {"text_config": MINISTRAL3 | {"model_type": "ministral3", "tie_word_embeddings": False}},
    "mixtral": {},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 4},
    "qwen2": WHOLE_HEADS | {"use_sliding_window": False, "rope_parameters": YARN},
    "qwen3": {},
    "qwen3_moe": {"mlp_only_layers": [], "norm_topk_prob": True},
    "qwen3_5": {"text_config": QWEN3_5 | SQUARE_STATES},
    "qwen3_5_moe_text": SQUARE_STATES,
    "phi": {},
    "phi3": {"sliding_window": None},
    "gemma2": {"query_pre_attn_scalar": 10},
    "gemma3": {"text_config": GEMMA3 | {"query_pre_attn_scalar": 10}},
    "gemma4": {"text_config": GEMMA4_SHARING},
    "gemma4_text": {},
    "gemma4_unified_text": {},
}


def export(folder, tiny, **options):
    (result,) = answers(
        "merge",
        **{"adapter": tiny.adapter, "format": "gguf", "dtype": "float32", **options},
        model_name_or_path=tiny.model,
        output_dir=folder,
    )
    return result["file"]


def assert_computes_alike(server, tiny, tolerance=TOLERANCE):
    ids = max((row["input_ids"] for row in tiny.rows()), key=len)
    with torch.no_grad():
        logits = reference.load(tiny.model, tiny.adapter, load_in_4bit=False)(torch.tensor([ids])).logits[
            0, -1
        ]
    found = server.log_probabilities(ids, len(logits))
    assert agreement.relative_error(found - found.mean(), (logits - logits.mean()).numpy()) < tolerance


@needs_llama_cpp
@pytest.mark.parametrize("family", MODELS)
def test_each_family_has_the_same_logits(family, tmp_path):
    tiny = make_tiny(tmp_path, MODELS[family], family=family)
    with serving(export(tmp_path / "out", tiny)) as server:
        assert_computes_alike(server, tiny)


@needs_llama_cpp
@pytest.mark.parametrize("family", ["llama", "qwen3_5", "phi3"])
def test_the_adapter_alone_on_the_exported_base(family, tmp_path):
    lora = {"use_rslora": True, "alpha_pattern": {"o_proj": 2}, "rank_pattern": {"down_proj": 3}}
    tiny = make_tiny(tmp_path, MODELS[family], lora, family=family)
    adapter = export(tmp_path / "adapter_alone", tiny, format="gguf_adapter")
    with serving(export(tmp_path / "base", tiny, adapter=None), "--lora", adapter) as server:
        assert_computes_alike(server, tiny)


@needs_llama_cpp
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("bfloat16", 8e-2)])
def test_in_16_bits(dtype, tolerance, tmp_path):
    tiny = make_tiny(tmp_path, ALIGNED)
    with serving(export(tmp_path / "out", tiny, dtype=dtype)) as server:
        assert_computes_alike(server, tiny, tolerance)


@needs_llama_cpp
@pytest.mark.parametrize(
    "kind", ["llama2", "gemma", "llama3", "qwen", "qwen3_5", "mistral3", "phi4", "smollm2", "phi"]
)
def test_each_tokenizer_gives_the_same_ids(kind, tmp_path):
    tiny = make_tiny(tmp_path, {"vocab_size": 1300})
    stages = pipelines.FAMILIES[kind] | {"post_processor": None}
    tokenizer = Tokenizer.from_file(str(pipelines.train_tokenizer(tiny.model, stages)))
    # llama.cpp's imitation of these two patterns leaves out combining marks.
    prose = samples.PROSE.replace("नमस्ते", "") if kind in ("mistral3", "phi4") else samples.PROSE
    texts = [prose, "It's 12345 O'Clock,\n\n  camelCase\tnaïve 😀", "a</s>b"]
    with serving(export(tmp_path / "out", tiny, adapter=None, eos_token="</s>")) as server:
        assert [server.ids(text) for text in texts] == [tokenizer.encode(text).ids for text in texts]


@needs_llama_cpp
def test_a_chat_model_keeps_its_template_and_stops_where_it_was_taught(tmp_path):
    tiny = make_tiny(tmp_path, {"tie_word_embeddings": False})
    turns = [("system", "the step"), ("user", "ring"), ("assistant", "tune the rank")]
    messages = [{"role": role, "content": content} for role, content in turns]
    write_rows(tiny.data, [{"messages": messages}])
    template = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<s>{% endfor %}"
    template += "{% if add_generation_prompt %}assistant:\n{% endif %}"
    job = {**tiny.options, "chat_template": template, "load_in_4bit": False}
    train(tmp_path / "trained", **job, max_steps=40, learning_rate=1e-2)

    with serving(export(tmp_path / "out", tiny, adapter=tmp_path / "trained"), "--jinja") as server:
        (choice,) = server.ask("v1/chat/completions", messages=messages[:2], temperature=0)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("tune the rank", "stop")
    assert (tmp_path / "out/Modelfile").read_text().splitlines()[:3] == [
        "FROM ./model.gguf",
        'SYSTEM """the step"""',
        'PARAMETER stop """<s>"""',
    ]


@pytest.mark.parametrize(
    ("making", "options", "words"),
    [
        ({"family": "bart"}, {}, "only decoders"),
        ({"task": "classification"}, {}, "only language models"),
        ({"family": "gemma2"}, {}, "query_pre_attn_scalar of 10"),
        ({"family": "qwen3_moe"}, {}, "experts in every layer"),
        ({"family": "mixtral"}, {"format": "gguf_adapter"}, "Use --format gguf"),
        ({"lora": {"modules_to_save": ["norm"]}}, {"format": "gguf_adapter"}, "Use --format gguf"),
    ],
    ids=str,
)
def test_what_llama_cpp_would_compute_differently_is_refused(making, options, words, tmp_path):
    tiny = make_tiny(tmp_path, **making)
    process = run("merge", **{"format": "gguf", **options}, **tiny.options, output_dir=tmp_path / "out")
    assert words in the_error(process)
    assert list(tmp_path.glob("out/*")) == []


def test_only_its_own_files_are_replaced(tiny, tmp_path):
    job = {**tiny.options, "format": "gguf", "output_dir": tmp_path}
    answers("merge", **job)
    assert "overwrite_output_dir" in the_error(run("merge", **job))
    answers("merge", **job, overwrite_output_dir=True)
    (tmp_path / "Modelfile").write_text("FROM mine")
    assert "did not write" in the_error(run("merge", **job, overwrite_output_dir=True))
