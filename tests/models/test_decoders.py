"""Gemma, Phi-3, Ministral, SmolLM3, Qwen3.5 and the mixtures: against the Python stack and themselves."""

import pytest

from benchmarks.contenders import ALL_BLOCKS
from tests.support import agreement, reference
from tests.support.against_transformers import (
    assert_full_fine_tuning_agrees,
    assert_generation_agrees,
    assert_merge_agrees,
    assert_qlora_agrees,
)
from tests.support.architectures import DECODERS
from tests.support.program import answers, read_adapter, train
from tests.support.resuming import assert_identical
from tests.support.simulated import on_gpu
from tests.support.tiny import make_rows, make_tiny, write_rows

# The third step has one row, and leaves two of three ranks idle. Below this epsilon, AdamW would make a
# whole step of a gradient that is only rounding.
JOB = {"global_batch_size": 6, "max_steps": 3, "learning_rate": 2e-3, "adam_epsilon": 1e-6}
JOB |= {"router_aux_loss_coef": 0.5, "dtype": "float32"}


@pytest.fixture(scope="module", params=DECODERS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def model(family, tmp_path_factory):
    return make_tiny(tmp_path_factory.mktemp(family), family=family)


@pytest.fixture(scope="module")
def on_one_rank(model, tmp_path_factory):
    return train(tmp_path_factory.mktemp("one"), **model.options, **JOB)


def test_qlora_agrees_with_the_python_stack(family, model, tmp_path):
    # transformers takes LongRoPE's factors from the longest row of a batch.
    assert_qlora_agrees(model, tmp_path, batch=1 if family == "phi3" else 4)


def test_generates_what_transformers_does(model):
    assert_generation_agrees(model, {"num_beams": 1})


def test_merges_into_a_model_with_all_of_the_bases_tensors(model, tmp_path):
    assert_merge_agrees(model, tmp_path, reference.load(model.model, model.adapter, load_in_4bit=False))
    assert read_adapter(tmp_path).keys() == read_adapter(model.model).keys()


@pytest.mark.parametrize(
    "setting",
    [
        {"ranks": 2, "micro_batch_tokens": 1, "stream_weights": True},
        {"ranks": 3, "recomputed_blocks": ALL_BLOCKS, "mlp_tile_tokens": 9, "keep_expanded_weights": False},
    ],
    ids=["each row alone on two ranks", "recomputed on three"],
)
def test_no_neighbour_rank_or_plan_changes_the_result(setting, model, on_one_rank, tmp_path):
    found = train(tmp_path, **model.options, **JOB, **setting)
    agreement.assert_same_result(found, on_one_rank, read_adapter(model.adapter))


def test_the_simulated_gpu_gives_the_cpus_result(model, on_one_rank, tmp_path):
    found = train(tmp_path, **model.options, **JOB, **on_gpu())
    agreement.assert_same_result(found, on_one_rank, read_adapter(model.adapter))


@pytest.mark.parametrize("name", ["gemma2", "phi3", "qwen3_5_moe_text", "gemma4"])
def test_beams_on_the_cpu_and_on_the_simulated_gpu(name, tmp_path):
    tiny = make_tiny(tmp_path, family=name, rows=3)
    search = {"num_beams": 3, "no_repeat_ngram_size": 2}
    assert_generation_agrees(tiny, search)
    job = {**tiny.options, "predict_file": tiny.data, "max_new_tokens": 5, "dtype": "float32", **search}
    assert answers("predict", **job, **on_gpu()) == answers("predict", **job)


@pytest.mark.parametrize(
    ("name", "task"),
    [("gemma2", "regression"), *((name, "classification") for name in ("gemma3", "qwen3_5", "mixtral"))],
)
def test_the_other_tasks(name, task, tmp_path):
    tiny = make_tiny(tmp_path, family=name, task=task)
    assert_qlora_agrees(tiny, tmp_path)
    expected = reference.load(tiny.model, tiny.adapter, load_in_4bit=False, task=task)
    assert_merge_agrees(tiny, tmp_path / "merged", expected)


@pytest.mark.parametrize("name", ["gemma3", "mixtral", "qwen3_5", "gemma4", "gemma4_text"])
def test_full_fine_tuning_agrees_with_trainer_and_resumes(name, tmp_path):
    tiny = make_tiny(tmp_path, family=name)
    # Trainer would decay a few vectors that are no norms' by name, such as A_log.
    assert_full_fine_tuning_agrees(tiny, tmp_path, weight_decay=0.0, adam_epsilon=1e-6)

    job = {**tiny.options, **JOB, "adapter": None, "use_peft": False, "save_steps": 2}
    train(tmp_path / "whole", **job)
    train(tmp_path / "resumed", **job, resume_from_checkpoint=tmp_path / "whole/checkpoint-2")
    assert_identical(tmp_path / "resumed", tmp_path / "whole")


def test_qwen3_5s_state_crosses_chunks(tmp_path):
    tiny = make_tiny(tmp_path, family="qwen3_5")
    rows = make_rows("causal_lm", 8)
    write_rows(
        tiny.data,
        [{**row, "prompt": row["prompt"] + " ring" * 7 * number} for number, row in enumerate(rows)][::-1],
    )
    assert max(len(row["input_ids"]) for row in tiny.rows()) > 64
    assert_qlora_agrees(tiny, tmp_path)


@pytest.mark.parametrize("name", ["gemma3_text", "qwen3_5"])
def test_a_family_that_overflows_float16_does_not_get_it_unasked(name, tmp_path):
    job = {**make_tiny(tmp_path, family=name).options, "max_steps": 8}
    result = train(tmp_path / "out", **job, **on_gpu("t4"))
    assert result.summary["options"]["dtype"] == "float32"
    assert "overflows float16" in result.log
    (planned,) = answers("plan", **job, device=None, gpu="t4", json=True)
    assert planned["planned_memory_bytes"] == result.summary["planned_memory_bytes"]
    asked = train(tmp_path / "asked", **job, **on_gpu("t4"), fp16=True)
    assert asked.summary["options"]["dtype"] == "float16"
