"""Tokens/s, peak memory and the share of the matrix product's rate, beside transformers and peft.

ringtune's runs come first, so that the time limit costs the least.
"""

import dataclasses
import json
import math

import pytest

from benchmarks.contenders import (
    ContenderFailedError,
    Job,
    Recipe,
    large_product_rate,
    run_python_stack,
    run_ringtune,
    tokenised_rows,
)
from tests.gpu_kit.device import (
    DEVICE,
    ON_GPU,
    PLANS,
    ROW_TOKENS,
    SHAPES,
    assert_on,
    default_dtype,
    format_bytes,
)
from tests.gpu_kit.shapes import (
    GENERATED_ROWS,
    LORA_RANK,
    ROWS_PER_STEP,
    SETTINGS,
    write_generation_job,
    write_model,
    write_rows,
)
from tests.support import agreement
from tests.support.paths import ROOT
from tests.support.program import RINGTUNE, answers

STEP_TOKENS = ROWS_PER_STEP * ROW_TOKENS
PRODUCT_SIZE = 8192 if ON_GPU else 512
DOES_NOT_FIT_STATUS = 3
OPS_SHOWN = 6
ESTIMATES = ROOT / "estimates.json"  # `make gpu-kit` writes it
FEW_TOKENS, MANY_TOKENS = (8, 136) if ON_GPU else (2, 66)

each_shape = pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)


@pytest.fixture(scope="module")
def rate():
    return large_product_rate(DEVICE, default_dtype(), PRODUCT_SIZE)


@pytest.fixture
def job(shape, rate, tmp_path):
    # A step to warm up, then what would take about two seconds at the full rate.
    timed_steps = min(max(round(2 * rate / (shape.flops_per_token() * STEP_TOKENS)), 2), 10)
    steps = 1 + timed_steps
    return Job(
        program=str(RINGTUNE),
        model=str(write_model(shape, tmp_path)),
        train_file=str(write_rows(shape, tmp_path / "rows.jsonl", steps)),
        device=DEVICE,
        dtype=default_dtype(),
        max_steps=steps,
        global_batch_size=ROWS_PER_STEP,
        max_length=shape.max_length,
        random_init=True,
    )


@pytest.fixture(scope="module")
def first_losses():
    """By shape, from the first plan that ran."""
    return {}


def measure_ringtune(job, **options):
    try:
        measured = run_ringtune(job, lora_r=LORA_RANK, **options)
    except ContenderFailedError as failure:
        # Only the planner's refusal: to run out of memory after it has accepted the job is a failure.
        _, refusal, rest = str(failure).partition("the job needs")
        if failure.status == DOES_NOT_FIT_STATUS and refusal:
            pytest.skip(f"does not fit: it needs{rest.splitlines()[0]}")
        if "fp8 needs a GPU of" in str(failure):
            pytest.skip("it needs sm_89")
        raise
    assert_on(DEVICE, measured.summary["ranks"], 1)
    assert measured.summary["tokens"] == job.max_steps * STEP_TOKENS
    return measured


def figures(measured, shape, rate):
    print(json.dumps(dataclasses.asdict(measured)))
    assert all(loss is not None and math.isfinite(loss) for loss in measured.losses), measured.losses
    speed = measured.tokens_per_second([STEP_TOKENS] * len(measured.step_seconds))
    share = speed * shape.flops_per_token() / rate
    return f"{speed:6.0f} tokens/s, peak {format_bytes(measured.peak_bytes)}, {share:.0%} of the rate"


def estimate(shape, setting):
    estimates = json.loads(ESTIMATES.read_text()) if ESTIMATES.exists() else {}
    speed = estimates.get(f"{shape.name}, {setting}")
    return f"estimate for an H100 {speed:.0f}" if speed else "no estimate"


def test_matrix_product_rate(rate, show):
    library = "cuBLAS" if ON_GPU else "the CPU"
    show(f"{rate / 1e12:.3g} TFLOP/s on {library}, {default_dtype()}, size {PRODUCT_SIZE}")


@pytest.mark.parametrize("setting", SETTINGS)
@each_shape
def test_ringtune(shape, setting, job, rate, first_losses, show):
    measured = measure_ringtune(job, **SETTINGS[setting])
    chosen = measured.summary["plan"]
    plan = f"{chosen['planned_tokens']} at once, {chosen['recomputed_blocks']} recomputed"
    show(f"{figures(measured, shape, rate)}; {plan}; {estimate(shape, setting)}")
    # A new adapter changes nothing, so neither does its dropout.
    expected = first_losses.setdefault(shape, measured.losses[0])
    assert measured.losses[0] == pytest.approx(expected, rel=agreement.BFLOAT16.loss), "the settings disagree"


def test_generation(tmp_path, show):
    """The difference of two runs, so that starting and reading the prompts do not count."""
    shape = SHAPES[0]
    few, many = (
        answers("eval", **write_generation_job(shape, tmp_path, tokens), device=DEVICE, nproc=1)[0][
            "eval_runtime"
        ]
        for tokens in (FEW_TOKENS, MANY_TOKENS)
    )
    assert many > few
    speed = GENERATED_ROWS * (MANY_TOKENS - FEW_TOKENS) / (many - few)
    show(f"{speed:6.0f} tokens/s for {GENERATED_ROWS} rows of {shape.name}; {estimate(shape, 'generation')}")


@pytest.mark.parametrize(
    ("shape", "setting"),
    [*((shape, "fastest") for shape in SHAPES), (SHAPES[0], "LoRA dropout"), (SHAPES[0], "FP8")],
    ids=lambda value: getattr(value, "name", value),
)
def test_time_per_kernel(job, setting, show):
    measured = measure_ringtune(job, profile=True, **SETTINGS[setting])
    summary = measured.summary
    ops = sorted(summary["profile"].items(), key=lambda op: -op[1]["seconds"])
    shares = [f"{name} {time['seconds'] / summary['train_seconds']:.0%}" for name, time in ops]
    print(f"\n{summary['steps']} steps in {summary['train_seconds']:.3f} s, the first included")
    for share, (_, time) in zip(shares, ops, strict=True):
        print(f"{share:<32}{time['calls']:>8} calls{time['seconds']:>10.4f} s")
    show(", ".join(shares[:OPS_SHOWN]))
    before, last = (line["driver_allocations"] for line in measured.metrics[-2:])
    assert last == before, "a steady step took memory from the driver"


@pytest.mark.parametrize("plan", PLANS)
@each_shape
def test_transformers_and_peft(shape, plan, job, rate, show):
    rows = tokenised_rows(job)
    recompute = plan == "leanest"
    # At its fastest it takes as many rows at once as fit.
    for at_once in [1] if recompute else [ROWS_PER_STEP, ROWS_PER_STEP // 2, 1]:
        try:
            measured = run_python_stack(job, rows, Recipe(at_once, gradient_checkpointing=recompute))
        except ContenderFailedError as failure:
            if "out of memory" not in str(failure):
                raise
            print(f"out of memory with {at_once} rows at once")
        else:
            show(f"{figures(measured, shape, rate)}; {at_once * ROW_TOKENS} at once, unquantised")
            return
    pytest.skip("does not fit: out of memory with one row at once")
