"""Published models' shapes, dry: the allocator, the plan and the order of the work are the real ones."""

import json

import pytest

from benchmarks.memory import PHI_1_5, decoder, make_job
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


def as_its_owner_sets_it(job, settings):
    """The model's shape and the rows stay. The rest is a file of Trainer's, peft's and bitsandbytes' keys."""
    kept = {name: job[name] for name in ("model_name_or_path", "train_file", "random_init")}
    file = job["output_dir"].with_name("owner.json")
    file.write_text(json.dumps(settings))
    return {**kept, "config": file, "max_steps": 2}


@pytest.mark.parametrize("batch", [2, 16])
def test_llama_2_7b_with_checkpointing_on_a_40_gb_a100(batch, tmp_path):
    """The job whose second row ends the Python stack in cublasCreate."""
    config = decoder("llama", 4096, 11008, 32, 32, vocab_size=32000, max_position_embeddings=4096)
    bits = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": "float16"}
    settings = {
        "quantization_config": bits | {"bnb_4bit_use_double_quant": False},
        "peft_config": {
            "r": 64,
            "lora_alpha": 16,
            "lora_dropout": 0.1,
            "bias": "none",
            "task_type": "CAUSAL_LM",
        },
        "per_device_train_batch_size": batch,
        "gradient_checkpointing": True,
        "optim": "paged_adamw_32bit",
        "fp16": False,
        "bf16": False,
        "max_grad_norm": 0.3,
        "warmup_ratio": 0.03,
        "group_by_length": True,
        "lr_scheduler_type": "constant",
        "dataset_text_field": "text",
        "max_seq_length": 2048,
        "packing": False,
    }
    job = as_its_owner_sets_it(make_job(tmp_path, config, rows=2 * batch, tokens=2048), settings)
    summary = train_dry(tmp_path, job, "a100")
    print(summary["plan"])
    assert summary["plan"]["recomputed_blocks"] == 0
    assert summary["peak_memory_bytes"] > 24 * 2**30, "most of the card is used"


def test_all_of_phi_1_5_from_text_files_on_a_24_gb_card(tmp_path):
    """The job that runs the Python stack out of memory at every batch size."""
    job = make_job(tmp_path, PHI_1_5, rows=1, tokens=1) | {"train_file": tmp_path / "books"}
    job["train_file"].mkdir()
    for name in "ab":
        (job["train_file"] / f"{name}.txt").write_text(f"{name} line of a book. " * 600)
    settings = {
        "use_peft": False,
        "optim": "paged_adamw_8bit",
        "fp16": True,
        "gradient_checkpointing": True,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 4,
        "max_length": 2048,
        "overwrite_output_dir": True,
        "save_total_limit": 2,
        "prediction_loss_only": True,
        "warmup_steps": 2,
    }
    summary = train_dry(tmp_path, as_its_owner_sets_it(job, settings), "l4")
    assert summary["trained_parameters"] > 1.4e9


def test_a_bart_classifier_on_four_old_cards(tmp_path):
    """The job that fails in a replica of DataParallel. tests/cluster spreads it over six nodes."""
    job = make_job(tmp_path, SHAPES["BART-large"].config(), rows=64, tokens=256, classifies=True)
    settings = {
        "per_device_train_batch_size": 8,
        "per_device_eval_batch_size": 8,
        "num_train_epochs": 3,
        "fp16": True,
        "learning_rate": 2e-05,
        "weight_decay": 0.01,
        "warmup_steps": 500,
        "evaluation_strategy": "no",
        "logging_dir": "logs",
        "task_type": "SEQ_CLS",
        "r": 8,
        "target_modules": ["q_proj", "v_proj"],
    }
    summary = train_dry(tmp_path, as_its_owner_sets_it(job, settings), "t4", gpus=4)
    assert (summary["options"]["task"], summary["options"]["global_batch_size"]) == ("classification", 32)
