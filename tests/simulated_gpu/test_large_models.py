"""Models that are larger than a card, dry and at full size."""

import json
import random
import re

import pytest

from tests.gpu_kit.shapes import (
    GEMMA_3_27B,
    LLAMA_3_8B,
    LLAMA_3_70B,
    QWEN3_5_9B,
    QWEN3_30B_A3B,
    letters,
    write_job,
)
from tests.support.program import answers
from tests.support.running import start
from tests.support.simulated import on_gpu
from tests.support.tiny import write_rows

GIB = 2**30


def summary_after_steps(job, folder, **gpus):
    """The run is ended before it saves, which would take longer than all else."""
    job = {**job, "output_dir": folder / "out", "max_steps": 10**6, "logging_steps": 1}
    with start(**job | on_gpu(dry=True, **gpus)) as running:
        running.wait_for("step 2/")
        log = running.log
    summary = json.loads((folder / "out/summary.json").read_text())
    peak = float(re.search(r"step 2/.* ([\d.]+) GiB", log)[1])
    planned = round(summary["planned_memory_bytes"] / GIB, 2)
    print(f"{summary['ranks'][0]['plan']}; a peak of {peak} GiB, and {planned} planned")
    assert peak <= planned <= 1.1 * peak
    assert "ran out of memory" not in log
    return summary


@pytest.mark.parametrize(("cards", "host"), [(1, 48 * GIB), (4, 56 * GIB)])
def test_llama_3_70b_on_cards_of_24_gb(cards, host, tmp_path):
    job = {**write_job(LLAMA_3_70B, tmp_path, steps=2, ranks=cards), "host_memory_limit": host // cards}
    plan = summary_after_steps(job, tmp_path, gpu="l4", gpus=cards)["plan"]
    assert 0 < plan["streamed_blocks"] < 80, "what fits stays on the card"
    (by_name,) = answers("plan", **job, device=None, gpu="l4", gpus_per_node=cards, json=True)
    print(f"{by_name['node_host_memory_bytes'] / GIB:.1f} GiB on the host")
    assert 16 * GIB < by_name["node_host_memory_bytes"] <= host


@pytest.mark.parametrize("shape", [GEMMA_3_27B, QWEN3_5_9B, QWEN3_30B_A3B], ids=lambda shape: shape.name)
def test_the_other_families_on_a_card_of_24_gb(shape, tmp_path):
    job = {**write_job(shape, tmp_path, steps=2), "global_batch_size": 1, "host_memory_limit": 32 * GIB}
    summary_after_steps(job, tmp_path, gpu="l4")


def test_dpo_of_llama_3_8b_on_a_card_of_12_gb(tmp_path):
    """The prompt and either answer make 2048 tokens."""
    chance = random.Random(0)
    lengths = {"prompt": 512, "chosen": 2048, "rejected": 2048}
    pairs = [{key: letters(chance, count) for key, count in lengths.items()} for _ in range(2)]
    job = write_job(LLAMA_3_8B, tmp_path, steps=2) | {
        "train_file": write_rows(tmp_path / "pairs.jsonl", pairs)
    }
    job |= {"global_batch_size": 1, "max_length": 2048, "memory_limit": "11GiB", "stream_weights": False}
    summary = summary_after_steps(job, tmp_path, gpu="l4")
    assert summary["options"]["task"] == "dpo"
    assert not summary["plan"]["stream_weights"]


def test_all_weights_of_llama_3_8b_on_four_cards_of_80_gb(tmp_path):
    job = {
        **write_job(LLAMA_3_8B, tmp_path, steps=2, ranks=4),
        "use_peft": False,
        "host_memory_limit": 4 * GIB,
    }
    assert summary_after_steps({**job, "save_strategy": "no"}, tmp_path, gpu="h100", gpus=4)["plan"][
        "shard_optimizer"
    ]
