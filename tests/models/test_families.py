"""Each family and task against transformers + peft + bitsandbytes, in float32, from the same start."""

import re

import numpy as np
import pytest

from tests.support import agreement, reference
from tests.support.program import answers, read_adapter, train
from tests.support.tiny import FAMILIES, make_rows, make_tiny, write_rows

# Without accumulation: for BART and for classifiers, Trainer sums its micro-batches' means.
TEN_STEPS = {
    "max_steps": 10,
    "per_device_train_batch_size": 4,
    "learning_rate": 2e-3,
    "warmup_steps": 2,
    "weight_decay": 0.1,
    "max_grad_norm": 0.4,
}
FIRST_STEP = {**agreement.SHOW_GRADIENTS, "shuffle": False, "global_batch_size": 4}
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
    rows, start = tiny.rows(), read_adapter(tiny.adapter)
    model = reference.load(tiny.model, tiny.adapter, task=tiny.task, **bits)
    logits_before = reference.logits(model, rows)

    found = agreement.gradients(train(tmp_path / "first", **tiny.options, **FIRST_STEP, **bits), start)
    gradient_error = agreement.assert_tensors_agree(found, reference.first_gradients(model, rows[:4]), 1e-4)

    ours = train(tmp_path / "out", **tiny.options, **TEN_STEPS, **bits, shuffle=False)
    agreement.assert_same_result(
        ours, reference.train(model, rows, **TEN_STEPS), start, agreement.WITH_THE_REFERENCE
    )

    expected = reference.logits(model, rows)
    reloaded = reference.logits(reference.load(tiny.model, tmp_path / "out", task=tiny.task, **bits), rows)
    print("first gradients:", gradient_error, "logits:", agreement.relative_error(reloaded, expected))
    assert agreement.relative_error(reloaded, expected) < 1e-4
    assert agreement.relative_error(logits_before, expected) > 1e-2


def without_key_biases(tensors):
    """Softmax cancels BART's, so their gradient is rounding alone, which AdamW then blows up."""
    return {name: tensor for name, tensor in tensors.items() if not re.search(r"coder\..*k_proj\.bias", name)}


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
    job = {**tiny.options, "adapter": None, "use_peft": False}
    rows = tiny.rows()
    model = reference.load(tiny.model, None, load_in_4bit=False, task=tiny.task)
    start = without_key_biases(
        {name: p.detach().numpy().copy() for name, p in reference.trained(model).items()}
    )

    def compared(result):
        result.adapter = {name: result.adapter[name] for name in start}
        return result

    found = agreement.gradients(compared(train(tmp_path / "first", **job, **FIRST_STEP)), start)
    agreement.assert_tensors_agree(
        found, without_key_biases(reference.first_gradients(model, rows[:4])), 1e-4
    )

    ours = train(tmp_path / "out", **job, **TEN_STEPS, shuffle=False, max_shard_size="60KB")
    assert ours.adapter.keys() == read_adapter(tiny.model).keys()
    theirs = reference.train(model, rows, **TEN_STEPS)
    agreement.assert_same_result(compared(ours), compared(theirs), start, agreement.WITH_THE_REFERENCE)

    reloaded = reference.load(tmp_path / "out", None, load_in_4bit=False, task=tiny.task)
    assert agreement.relative_error(reference.logits(reloaded, rows), reference.logits(model, rows)) < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "search", [{"num_beams": 1}, {"num_beams": 3, "no_repeat_ngram_size": 2, "length_penalty": 2.0}], ids=str
)
def test_generates_what_transformers_does(family, search, tmp_path):
    tiny = make_tiny(tmp_path, family=family, rows=6)
    settings = {"max_new_tokens": 14, **search}
    found = answers(
        "predict",
        adapter=tiny.adapter,
        model_name_or_path=tiny.model,
        predict_file=tiny.data,
        per_device_eval_batch_size=4,
        micro_batch_tokens=20,
        **settings,
    )
    model = reference.load(tiny.model, tiny.adapter, load_in_4bit=False, task=tiny.task).eval()
    expected = reference.generate(
        model, tiny.tokenizer(), [row["prompt"] for row in tiny.records()], **settings
    )
    assert [line["text"] for line in found] == expected
    assert len(set(expected)) > 1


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
