"""Published models' shapes, dry: the allocator, the plan and the order of the work are the real ones."""

import pytest

from benchmarks.memory import decoder, make_job
from tests.gpu_kit.shapes import PUBLISHED_SIZES, SETTINGS, write_job
from tests.support.program import answers, run, train
from tests.support.simulated import last_step, on_gpu, read_traces, waits

SHAPES = {shape.name: shape for shape in PUBLISHED_SIZES}
CARD_KEYS = {"h100": "h100", "a100": "a100-40", "l4": "l4", "t4": "t4"}


def train_dry(folder, job, gpu, gpus=1):
    # A checkpoint of a large model would take longer to write than the steps to run.
    job = {**job, "output_dir": folder / "out", "save_strategy": "no"}
    result = train(**job | on_gpu(gpu, gpus=gpus, dry=True, trace=folder / "trace"))
    traces = read_traces(folder / "trace")
    contexts = [[record["gpu"] for record in trace if record["kind"] == "context"] for trace in traces]
    assert contexts == [[rank] for rank in range(gpus)]
    assert [waits(last_step(trace)) for trace in traces] == [["cudaEventSynchronize"]] * gpus

    summary = result.summary
    ratio = summary["planned_memory_bytes"] / summary["peak_memory_bytes"]
    print(f"{gpu}: planned {ratio:.3f} times the peak of {summary['peak_memory_bytes'] / 2**30:.2f} GiB")
    assert 1 <= ratio <= 1.1
    assert summary["memory_recoveries"] == 0
    return summary


@pytest.mark.parametrize("gpu", CARD_KEYS)
@pytest.mark.parametrize("shape", SHAPES)
def test_one_card(shape, gpu, tmp_path):
    job = write_job(SHAPES[shape], tmp_path, steps=2)
    summary = train_dry(tmp_path, job, gpu)

    (by_name,) = answers("plan", **job, device=None, gpu=CARD_KEYS[gpu], json=True)
    assert (by_name["plan"], by_name["planned_memory_bytes"]) == (
        summary["plan"],
        summary["planned_memory_bytes"],
    )


@pytest.mark.parametrize(
    ("setting", "gpu"), [("leanest", "h100"), ("LoRA dropout", "h100"), ("FP8", "h100"), ("FP8", "l4")]
)
def test_the_other_settings(setting, gpu, tmp_path):
    job = write_job(SHAPES["Qwen3-1.7B"], tmp_path, steps=2)
    train_dry(tmp_path, {**job, **SETTINGS[setting]}, gpu)


def test_a_slow_card_takes_fewer_tokens_rather_than_recompute(tmp_path):
    job = write_job(SHAPES["Qwen3-8B"], tmp_path, steps=2)
    slow, fast = (answers("plan", **job, device=None, gpu=gpu, json=True)[0] for gpu in ("t4", "h100"))
    assert (slow["plan"]["planned_tokens"], fast["plan"]["planned_tokens"]) == (2048, 8192)
    assert slow["plan"]["recomputed_blocks"] <= 18
    assert slow["estimated_train_seconds"] > 10 * fast["estimated_train_seconds"] > 0


@pytest.mark.parametrize(("gpu", "is_as_fast"), [("h100", True), ("t4", False)])
def test_plan_says_when_4_bits_gain_nothing(gpu, is_as_fast, tmp_path):
    job = {**write_job(SHAPES["Qwen3-8B"], tmp_path, steps=2), "device": None, "gpu": gpu}
    assert answers("plan", **job, json=True)[0]["as_fast_unquantised"] == is_as_fast
    text = run("plan", **job).stdout
    assert ("--load_in_4bit false" in text) == is_as_fast
    assert "Training takes an estimated" in text


def test_eight_ranks(tmp_path):
    job = write_job(SHAPES["Qwen3-8B"], tmp_path, steps=2, ranks=8)
    summary = train_dry(tmp_path, job, "h100", gpus=8)
    assert summary["plan"]["planned_tokens"] == 8192, "a rank's four rows fit at once"


@pytest.mark.parametrize("batch", [2, 16])
def test_llama_2_7b_with_checkpointing_on_a_40_gb_a100(batch, tmp_path):
    """The job whose second row ends the Python stack in cublasCreate."""
    config = decoder("llama", 4096, 11008, 32, 32, vocab_size=32000, max_position_embeddings=4096)
    job = make_job(tmp_path, config, rows=2 * batch, tokens=2048)
    job |= {"global_batch_size": None, "per_device_train_batch_size": batch, "max_steps": 2}
    job |= {"gradient_checkpointing": True, "lora_r": 64, "lora_dropout": 0.1, "optim": "paged_adamw_32bit"}
    summary = train_dry(tmp_path, job, "a100")
    print(summary["plan"])
    assert summary["plan"]["recomputed_blocks"] == 0
    assert summary["peak_memory_bytes"] > 24 * 2**30, "most of the card is used"
