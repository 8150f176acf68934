"""Plans against the CPU allocator, which counts every tensor and enforces memory_limit."""

import json

import pytest

from benchmarks.contenders import ALL_BLOCKS
from benchmarks.memory import GRID_JOBS, GRID_MODELS, make_job
from tests.support import agreement
from tests.support.program import run, the_error, train
from tests.support.tiny import edit_json, make_tiny

MIB = 2**20


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Wide enough that weights and activations outweigh the plan's fixed allowances."""
    tiny = make_tiny(tmp_path_factory.mktemp("wide"), rows=32)
    sizes = {
        "hidden_size": 256,
        "intermediate_size": 768,
        "head_dim": 32,
        "num_hidden_layers": 8,
        "vocab_size": 9000,
    }
    edit_json(tiny.model / "config.json", **sizes, dtype="bfloat16", initializer_range=0.02)
    return {
        **tiny.options,
        "adapter": None,
        "random_init": True,
        "global_batch_size": 32,
        "max_steps": 2,
        "lora_dropout": 0.1,
    }


def test_tighter_limits_take_leaner_plans_to_the_same_result(job, tmp_path):
    start = train(tmp_path / "start", **{**job, "max_steps": 1}, learning_rate=1e-30).adapter
    ample = train(tmp_path / "ample", **job)
    plans = [ample.summary["plan"]]
    for limit in (150 * MIB, 90 * MIB, 55 * MIB, 42 * MIB):
        result = train(tmp_path / str(limit), **job, memory_limit=limit)
        assert result.summary["peak_memory_bytes"] <= result.summary["planned_memory_bytes"] <= limit
        agreement.assert_same_result(result, ample, start)
        plans.append(result.summary["plan"])
    assert any(0 < plan["recomputed_blocks"] < 8 for plan in plans), plans
    assert plans[0]["keep_expanded_weights"]
    assert plans[-1]["micro_batch_tokens"] < plans[0]["micro_batch_tokens"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("load_in_4bit", [False, True])
def test_the_plan_covers_the_peak_without_doubling_it(dtype, recompute, load_in_4bit, job, tmp_path):
    options = {
        "dtype": dtype,
        "recomputed_blocks": ALL_BLOCKS if recompute else 0,
        "load_in_4bit": load_in_4bit,
        "max_steps": 1,
        "global_batch_size": 16,
    }
    summary = train(tmp_path, **{**job, **options}, micro_batch_tokens=400).summary
    assert summary["peak_memory_bytes"] <= summary["planned_memory_bytes"] < 2 * summary["peak_memory_bytes"]


def test_gradient_checkpointing_permits_recomputation_and_false_forbids_it(job):
    def plan(**options):
        process = run("plan", **job, json=True, **options)
        return json.loads(process.stdout)

    ample = plan(gradient_checkpointing=True)
    assert ample["plan"] == plan()["plan"]
    assert ample["plan"]["recomputed_blocks"] == 0
    limit = plan(memory_limit="1MiB")["device_memory_bytes"]
    assert plan(gradient_checkpointing=True, memory_limit=limit)["plan"]["recomputed_blocks"] > 0
    assert not plan(gradient_checkpointing=False, memory_limit=limit)["fits"]


def test_a_job_that_cannot_fit_says_where_the_memory_goes(job, tmp_path):
    message = the_error(
        run("train", **job, output_dir=tmp_path / "out", memory_limit="20MiB", ranks=2), status=3
    )
    assert all(
        part in message for part in ("20.0 MiB is available", "base weights", "activations", "max_length")
    )
    assert not (tmp_path / "out").exists()

    forced = run(
        "train",
        **job,
        output_dir=tmp_path / "out",
        memory_limit="60MiB",
        keep_expanded_weights=True,
        micro_batch_tokens=2000,
    )
    assert "leave micro_batch_tokens, keep_expanded_weights unset" in the_error(forced, status=3)


@pytest.mark.parametrize(
    ("family", "name"),
    [("llama", "tiled"), ("qwen3", "kept"), ("phi", "all weights, 8 bits"), ("bart", "recomputed")],
)
def test_full_micro_batches_are_planned_to_a_tenth(family, name, tmp_path):
    classifies, rows, tokens, options = GRID_JOBS[name]
    job = make_job(tmp_path, GRID_MODELS[family], rows, tokens, classifies) | options
    summary = train(**job, env={"OMP_NUM_THREADS": "2"}).summary
    assert (
        summary["peak_memory_bytes"] <= summary["planned_memory_bytes"] < 1.1 * summary["peak_memory_bytes"]
    )
