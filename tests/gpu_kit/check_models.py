"""Each model family on the device, in each dtype and attention kernel, against float32 on the CPU."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from benchmarks.contenders import ALL_BLOCKS
from tests.gpu_kit.device import DEVICE, ON_GPU, default_dtype, format_differences, train
from tests.support import agreement
from tests.support.architectures import ALIGNED, DECODERS, FLAN_T5, GEMMA4_SHARING, MIXTURES, QWEN3_5
from tests.support.new_head import head_of, rows_for_new_head
from tests.support.program import answers, read_adapter
from tests.support.slope import slope_over_norm
from tests.support.tiny import make_tiny, with_preferences

CLASSIFIER_ROWS = 64
MODELS = {
    "awkward-llama": {},
    "aligned-llama": {"config": {**ALIGNED, "attention_bias": True}},
    "mistral": {"family": "mistral"},
    "qwen2": {"family": "qwen2"},
    "aligned-qwen3": {"family": "qwen3", "config": {**ALIGNED, "vocab_size": 331}, "lora": {"r": 16}},
    "qwen3-classifier": {"family": "qwen3", "task": "classification", "rows": CLASSIFIER_ROWS},
    "qwen2-regression": {"family": "qwen2", "task": "regression", "rows": CLASSIFIER_ROWS},
    "phi": {"family": "phi", "config": {"resid_pdrop": 0.1}},
    "bart": {"family": "bart", "config": {"dropout": 0.1, "activation_dropout": 0.1}},
    # So little drops nothing, but takes the path of attention with dropout.
    "padded-bart": {"family": "bart", "config": {"d_model": 48, "attention_dropout": 1e-9}},
}
# These run in float32 and bfloat16, not on DEFAULT_PATHS. The two that are left out run nothing of their own.
ALSO_IN_FLOAT32 = [family for family in DECODERS if family not in ("gemma3", "gemma4_unified_text")]
MODELS |= {family: {"family": family} for family in ALSO_IN_FLOAT32}
OTHERS = {
    "t5": {"family": "t5"},
    "flan-t5": {"family": "t5", "config": FLAN_T5},
    "m2m_100": {"family": "m2m_100"},
    "bert": {"family": "bert", "rows": CLASSIFIER_ROWS},
    "modernbert-tagger": {"family": "modernbert", "task": "multi_label", "rows": CLASSIFIER_ROWS},
}
MODELS |= OTHERS
ALSO_IN_FLOAT32 += OTHERS
# In 16 bits, rounding sends a few tokens to another expert or across ReLU's corner, and a norm over few
# values magnifies it. These variants take the same paths without that.
SMOOTH = {
    "qwen3_moe": {"num_experts_per_tok": 5},
    "mixtral": {"num_experts_per_tok": 4},
    "qwen3_5": {"text_config": QWEN3_5 | {"linear_key_head_dim": 32}},
    "qwen3_5_moe_text": {"num_experts_per_tok": 5, "linear_key_head_dim": 32},
    "gemma4": {
        "text_config": GEMMA4_SHARING | {"hidden_size_per_layer_input": 64, "initializer_range": 0.05}
    },
    "gemma4_text": {"top_k_experts": 5},
    "m2m_100": {"activation_function": "gelu"},
}
MODELS |= {f"smooth-{family}": {"family": family, "config": config} for family, config in SMOOTH.items()}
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
        if "llama" not in model and model.removeprefix("smooth-") not in ALSO_IN_FLOAT32
        for path, plan in zip(DEFAULT_PATHS, ("kept", "recomputed"), strict=True)
    ),
    *((model, "float32", "efficient", "recomputed") for model in ALSO_IN_FLOAT32),
    *(
        (f"smooth-{model}" if model in SMOOTH else model, "bfloat16", "flash", "kept")
        for model in ALSO_IN_FLOAT32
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


def skip_without_fp8():
    if ON_GPU and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("it needs sm_89")


def compare_with_the_cpu(job, adapter, dtype, attention, folder):
    expected = train(folder / "expected", device="cpu", **job)
    found = train(folder / "found", **job, dtype=dtype, attn_implementation=attention)
    return format_differences(
        agreement.assert_same_result(found, expected, read_adapter(adapter), TOLERANCES[dtype])
    )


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
            if models[model].task not in ("causal_lm", "seq2seq"):
                job["global_batch_size"] = CLASSIFIER_ROWS
            if model in ("flan-t5", "bert"):
                job["label_smoothing_factor"] = 0.1
            if model in ("bert", "modernbert-tagger"):
                job["class_weights"] = "card=3"
            if MODELS[model].get("family") in MIXTURES:
                job["lora_dropout"] = 0
            return pool.submit(train, folder / name, **job)

        runs = {model: start(model, model, device="cpu") for model in MODELS}
        for case in CASES:
            model, dtype, attention, plan = case
            if is_supported(dtype, attention):
                options = {
                    "attn_implementation": attention,
                    "recomputed_blocks": ALL_BLOCKS if plan == "recomputed" else 0,
                }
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


@pytest.mark.parametrize(
    ("model", "search"),
    [
        ("mistral", {"num_beams": 2}),
        ("bart", {"num_beams": 2, "no_repeat_ngram_size": 2}),
        ("qwen3_5_moe_text", {"num_beams": 2}),
        ("flan-t5", {"num_beams": 2}),
        ("mistral", {"do_sample": True, "top_k": 40, "top_p": 0.8, "repetition_penalty": 1.3}),
    ],
    ids=["mistral beams", "bart beams", "recurrent beams", "t5 beams", "mistral sampling"],
)
def test_generation(model, search, models, show):
    job = {**models[model].options, "predict_file": models[model].data, "max_new_tokens": 10, **search}
    texts = answers("predict", **job, device=DEVICE, nproc=1, dtype="float32")
    assert texts == answers("predict", **job)
    show(f"{len(texts)} texts are the CPU's")


def test_fp8(models, first_steps, tmp_path, show):
    """The program checks an exact FP8 product as it starts. A step can agree only within FP8's rounding."""
    model = models["aligned-llama"]
    job = {**model.options, **JOB, **agreement.SHOW_GRADIENTS, "fp8": True}
    skip_without_fp8()
    kept, again = (train(tmp_path / str(keep), **job, keep_expanded_weights=keep) for keep in (True, False))
    start = read_adapter(model.adapter)
    agreement.assert_same_result(again, kept, start)
    show(
        format_differences(
            agreement.assert_same_result(kept, first_steps["aligned-llama"].result(), start, agreement.FP8)
        )
    )


def test_fp8_with_few_rows_and_a_wide_matrix(tmp_path):
    """cuBLASLt may have no kernel for that."""
    skip_without_fp8()
    model = make_tiny(tmp_path, {**ALIGNED, "intermediate_size": 12288, "num_hidden_layers": 1})
    job = {**model.options, "eval_file": model.data, "fp8": True, "micro_batch_tokens": 127}
    (found,), (expected,) = answers("eval", **job, device=DEVICE, nproc=1), answers("eval", **job)
    assert found["eval_loss"] == pytest.approx(expected["eval_loss"], rel=agreement.FP8.loss)


@pytest.mark.parametrize(
    ("model", "task", "dtype", "attention"),
    [
        ("aligned-llama", "dpo", "bfloat16", "flash"),
        ("aligned-llama", "dpo", "float16", "efficient"),
        ("mistral", "orpo", "bfloat16", "flash"),
        ("gemma2", "cpo", "float32", "efficient"),
        ("aligned-llama", "kto", "float32", "efficient"),
        ("qwen2-regression", "reward", "float32", "efficient"),
    ],
)
def test_preferences(model, task, dtype, attention, models, tmp_path, show):
    """A pair's second answer has fewer queries than keys, which each kernel must line up at their end."""
    skip_unless_supported(dtype, attention)
    job = {
        **with_preferences(models[model], task).options,
        **agreement.SHOW_GRADIENTS,
        "global_batch_size": 12,
    }
    show(compare_with_the_cpu(job, models[model].adapter, dtype, attention, tmp_path))


@pytest.mark.parametrize(("dtype", "attention"), DEFAULT_PATHS)
def test_neftune(dtype, attention, models, tmp_path, show):
    skip_unless_supported(dtype, attention)
    tiny = models["aligned-llama"]
    job = {**tiny.options, **agreement.SHOW_GRADIENTS, "neftune_noise_alpha": 5}
    show(compare_with_the_cpu(job, tiny.adapter, dtype, attention, tmp_path))


def test_regression_metrics(models, show):
    job = {**models["qwen2-regression"].options, "eval_file": models["qwen2-regression"].data}
    (found,), (expected,) = (
        answers("eval", **job, device=DEVICE, nproc=1, dtype="float32"),
        answers("eval", **job),
    )
    assert found["eval_mse"] == pytest.approx(expected["eval_mse"], rel=TOLERANCES["float32"].loss)
    assert found["eval_pearson"] == pytest.approx(expected["eval_pearson"], abs=TOLERANCES["float32"].loss)
    show(f"MSE {found['eval_mse']:.4f} and Pearson {found['eval_pearson']:.4f} are the CPU's")


def test_a_backward_regression_head_is_negated(models, tmp_path, show):
    job, drawn, files = rows_for_new_head(models["qwen2-regression"], tmp_path)
    result = train(tmp_path / "out", **job | {"train_file": files[-1]})
    assert agreement.relative_error(head_of(result), -drawn) < 1e-6
    show("the head is the negative of the CPU's draw")


@pytest.mark.parametrize(("dtype", "attention"), DEFAULT_PATHS)
def test_attention_dropout(dtype, attention, tmp_path, show):
    """The library's kernels draw their own masks. Recomputation and the backward pass must get the same."""
    skip_unless_supported(dtype, attention)
    tiny = make_tiny(tmp_path, {"attention_dropout": 0.3}, family="bart")
    job = {**tiny.options, **JOB, "micro_batch_tokens": 1000, "recomputed_blocks": 3}
    job |= {"device": DEVICE, "nproc": 1, "dtype": dtype, "attn_implementation": attention}
    ratio = slope_over_norm(job, tmp_path, 0.05)
    show(f"the slope of the loss is {ratio:.3f} of the gradient's norm")
    assert ratio == pytest.approx(1, rel=5e-2)
