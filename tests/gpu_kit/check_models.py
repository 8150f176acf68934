"""Each model family on the device, in each dtype and attention kernel, against float32 on the CPU."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.gpu_kit.device import DEVICE, ON_GPU, default_dtype, format_differences, train
from tests.support import agreement
from tests.support.program import answers, read_adapter
from tests.support.tiny import ALIGNED, make_tiny

CLASSIFIER_ROWS = 64
MODELS = {
    "awkward-llama": {},
    "aligned-llama": {"config": {**ALIGNED, "attention_bias": True}},
    "mistral": {"family": "mistral"},
    "qwen2": {"family": "qwen2"},
    "qwen3-classifier": {"family": "qwen3", "task": "classification", "rows": CLASSIFIER_ROWS},
    "qwen2-regression": {"family": "qwen2", "task": "regression", "rows": CLASSIFIER_ROWS},
    "phi": {"family": "phi", "config": {"resid_pdrop": 0.1}},
    "bart": {"family": "bart", "config": {"dropout": 0.1, "activation_dropout": 0.1}},
}
# The CPU has one attention kernel, and takes either name for it.
PATHS = [("float32", "efficient"), *itertools.product(("bfloat16", "float16"), ("flash", "efficient"))]
DEFAULT_PATHS = [("bfloat16", "flash"), ("float16", "efficient")]
CASES = [
    *(
        (model, *path, "kept" if "awkward" in model else "recomputed")
        for model in MODELS
        if "llama" in model
        for path in PATHS
    ),
    *(
        (model, *path, plan)
        for model in MODELS
        if "llama" not in model
        for path, plan in zip(DEFAULT_PATHS, ("kept", "recomputed"), strict=True)
    ),
]
TOLERANCES = {
    # Products and attention come from other libraries than on the CPU, as the reference's do.
    "float32": agreement.WITH_THE_REFERENCE,
    "bfloat16": agreement.BFLOAT16,
    "float16": agreement.FLOAT16,
}
JOB = {"global_batch_size": 5, "lora_dropout": 0.1}


def is_supported(dtype, attention):
    is_before_sm_80 = ON_GPU and default_dtype() == "float16"
    return not (is_before_sm_80 and (dtype == "bfloat16" or attention == "flash"))


def skip_unless_supported(dtype, attention):
    if not is_supported(dtype, attention):
        pytest.skip("it needs sm_80")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        name: make_tiny(tmp_path_factory.mktemp(name), **making, dtype=torch.bfloat16)
        for name, making in MODELS.items()
    }


@pytest.fixture(scope="module")
def first_steps(models, tmp_path_factory):
    """Futures, by case and for the CPU by model. They overlap, since most of a run is starting CUDA."""
    folder = tmp_path_factory.mktemp("runs")
    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:

        def start(name, model, **options):
            job = {**models[model].options, **JOB, **agreement.SHOW_GRADIENTS, **options}
            # The tolerance is for a mean over many targets, and these tasks have only one in a row.
            if models[model].task in ("classification", "regression"):
                job["global_batch_size"] = CLASSIFIER_ROWS
            return pool.submit(train, folder / name, **job)

        runs = {model: start(model, model, device="cpu") for model in MODELS}
        for case in CASES:
            model, dtype, attention, plan = case
            if is_supported(dtype, attention):
                options = {"attn_implementation": attention, "gradient_checkpointing": plan == "recomputed"}
                runs[case] = start("-".join(case), model, dtype=dtype, **options)
        yield runs


@pytest.mark.parametrize("case", CASES, ids=" ".join)
def test_step(case, models, first_steps, show):
    model, dtype, attention, _ = case
    skip_unless_supported(dtype, attention)
    found, expected = first_steps[case].result(), first_steps[model].result()
    assert found.summary["options"]["dtype"] == dtype
    start = read_adapter(models[model].adapter)
    show(format_differences(agreement.assert_same_result(found, expected, start, TOLERANCES[dtype])))


@pytest.mark.parametrize(("dtype", "attention"), DEFAULT_PATHS)
def test_loss_curve(dtype, attention, models, tmp_path, show):
    skip_unless_supported(dtype, attention)
    job = {**models["aligned-llama"].options, **JOB, "max_steps": 15, "learning_rate": 1e-2}
    expected = train(tmp_path / "expected", device="cpu", **job).column("loss")
    assert expected[-1] < 0.8 * expected[0]
    found = train(tmp_path / "found", **job, dtype=dtype, attn_implementation=attention).column("loss")
    np.testing.assert_allclose(found, expected, rtol=4 * TOLERANCES[dtype].loss)
    show(f"{found[0]:.3f} to {found[-1]:.3f}; in float32 on the CPU {expected[0]:.3f} to {expected[-1]:.3f}")


@pytest.mark.parametrize("model", ["mistral", "bart"])
def test_beam_search(model, models, show):
    job = {**models[model].options, "predict_file": models[model].data, "num_beams": 2, "max_new_tokens": 10}
    texts = answers("predict", **job, device=DEVICE, nproc=1, dtype="float32")
    assert texts == answers("predict", **job)
    show(f"{len(texts)} texts are the CPU's")


def test_regression_metrics(models, show):
    job = {**models["qwen2-regression"].options, "eval_file": models["qwen2-regression"].data}
    (found,), (expected,) = (
        answers("eval", **job, device=DEVICE, nproc=1, dtype="float32"),
        answers("eval", **job),
    )
    assert found["eval_mse"] == pytest.approx(expected["eval_mse"], rel=TOLERANCES["float32"].loss)
    assert found["eval_pearson"] == pytest.approx(expected["eval_pearson"], abs=TOLERANCES["float32"].loss)
    show(f"MSE {found['eval_mse']:.4f} and Pearson {found['eval_pearson']:.4f} are the CPU's")


def test_attention_dropout_replays(tmp_path, show):
    """Flash attention draws its own masks, so only a run that recomputes can be compared."""
    tiny = make_tiny(tmp_path, {"attention_dropout": 0.3}, family="bart")
    job = {**tiny.options, **JOB, **agreement.SHOW_GRADIENTS, "micro_batch_tokens": 1000}
    kept, recomputed = (
        train(tmp_path / str(choice), **job, gradient_checkpointing=choice) for choice in (False, True)
    )
    show(
        format_differences(
            agreement.assert_same_result(recomputed, kept, read_adapter(tiny.adapter), agreement.BFLOAT16)
        )
    )
