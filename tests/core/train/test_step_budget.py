"""What a step asks of a GPU, counted on the simulated one: waits and launches."""

import pytest
import torch

from benchmarks.contenders import ALL_BLOCKS
from tests.support.architectures import ALIGNED
from tests.support.program import train
from tests.support.simulated import LAUNCHING, last_step, on_gpu, read_traces, waits
from tests.support.tiny import make_tiny

# Heads of a size that flash attention takes without padding.
CONFIGS = {
    "llama": ALIGNED,
    "qwen3": ALIGNED,
    "phi": {"hidden_size": 96},
    "bart": {"d_model": 64, "encoder_attention_heads": 4, "decoder_attention_heads": 4, "dropout": 0.1},
}
LEANEST = {
    "recomputed_blocks": ALL_BLOCKS,
    "activation_offloading": True,
    "optim": "paged_adamw_8bit",
    "micro_batch_tokens": 45,
    "mlp_tile_tokens": 16,
    "dtype": "float16",
}


def calls_of_a_step(folder, family, task=None, blocks=2, gpus=1, **options):
    depth = ["encoder_layers", "decoder_layers"] if family == "bart" else ["num_hidden_layers"]
    config = CONFIGS[family] | dict.fromkeys(depth, blocks)
    tiny = make_tiny(folder, config, {"r": 16}, family=family, task=task, dtype=torch.bfloat16)
    job = {**tiny.options, **options, "max_steps": 2, "global_batch_size": 4, "logging_steps": 1}
    train(folder / "out", **job, **on_gpu(gpus=gpus, dry=True, trace=folder / "trace"))
    return last_step(read_traces(folder / "trace")[0])


@pytest.mark.parametrize("options", [{}, LEANEST], ids=["fastest", "leanest"])
@pytest.mark.parametrize(
    ("family", "task"), [("qwen3", None), ("phi", None), ("bart", "classification"), ("bart", "seq2seq")]
)
def test_the_host_waits_once(family, task, options, tmp_path):
    calls = calls_of_a_step(tmp_path, family, task, **options)
    assert waits(calls) == ["cudaEventSynchronize"]
    assert [call for call in calls if "pageable" in call["name"]] == []


# docs/gpu.md states these. BART's block is one of the encoder with one of the decoder.
@pytest.mark.parametrize(("family", "budget"), [("llama", 50), ("qwen3", 50), ("phi", 51), ("bart", 136)])
def test_launches_per_block(family, budget, tmp_path):
    two, three = (
        sum(
            call["kind"] in LAUNCHING
            for call in calls_of_a_step(tmp_path / str(blocks), family, blocks=blocks)
        )
        for blocks in (2, 3)
    )
    assert 0 < three - two <= budget


def test_a_profiler_finds_the_work_in_named_ranges(tmp_path):
    paths = {call["ranges"] for call in calls_of_a_step(tmp_path, "llama", gpus=2)}
    inner = ("frozen_products", "lora_products", "head_products", "attention_forward", "attention_backward")
    assert paths >= {"/step/all_reduce", *(f"/step/micro_batch/{name}" for name in inner)}
