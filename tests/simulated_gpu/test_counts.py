"""What full-size jobs ask of a GPU, counted from their traces."""

import pytest

from tests.gpu_kit.shapes import PUBLISHED_SIZES, write_job
from tests.simulated_gpu.estimate import trace_generated_token, trace_step
from tests.support.architectures import ALIGNED
from tests.support.program import train
from tests.support.simulated import LAUNCHING, last_step, on_gpu, read_traces
from tests.support.tiny import edit_json, make_tiny

SMALL, BART, LARGE = PUBLISHED_SIZES


def launches(records):
    return sum(record.get("kernels", 1) for record in records if record["kind"] in LAUNCHING)


def test_launches_and_plain_copies_of_a_large_step():
    records = trace_step(LARGE)
    copies = [record for record in records if record["name"] in ("aten::copy_", "device to device")]
    print(f"{launches(records)} launches, {len(copies)} plain copies")
    assert launches(records) <= 2000
    assert len(copies) <= 20


@pytest.mark.parametrize(
    "search", [{}, {"num_beams": 4}, {"do_sample": True, "top_k": 0, "top_p": 0.9}], ids=str
)
def test_only_the_chosen_tokens_come_to_the_host(search):
    records = trace_generated_token(SMALL, **search)
    to_host = sum(
        record["bytes"]
        for record in records
        if record["kind"] == "copy" and record["name"].startswith("device to p")
    )
    print(f"{to_host} bytes")
    assert 0 < to_host < 100_000


def test_attention_dropout_on_an_older_card_takes_few_calls(tmp_path):
    job = {**write_job(BART, tmp_path, steps=2), "save_strategy": "no"}
    edit_json(tmp_path / "config.json", attention_dropout=0.1)
    # Rows of one length would need no padding.
    rows = job["train_file"].read_text().splitlines()
    rows[::2] = ['{"source": "short", "target": "shorter"}'] * len(rows[::2])
    job["train_file"].write_text("\n".join(rows))
    calls = {}
    for gpu in ("h100", "t4"):
        summary = train(
            tmp_path / gpu, **job, shuffle=False, **on_gpu(gpu, dry=True, trace=tmp_path / f"{gpu} trace")
        ).summary
        assert summary["peak_memory_bytes"] <= summary["planned_memory_bytes"]
        calls[gpu] = launches(last_step(read_traces(tmp_path / f"{gpu} trace")[0]))
    print(calls)
    assert calls["t4"] <= 2 * calls["h100"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"lora_r": 4}),
        ("llama", {"lora_r": 13, "lora_dropout": 0.1}),
        ("llama", {"use_peft": False}),
        ("bart", {"lora_r": 1}),
    ],
    ids=str,
)
def test_every_product_is_aligned(family, options, tmp_path):
    sizes = {"d_model": 48, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64} if family == "bart" else ALIGNED
    tiny = make_tiny(tmp_path, {**sizes, "vocab_size": 331}, family=family)
    job = {**tiny.options, "adapter": None, "max_steps": 2, **options}
    train(tmp_path / "out", **job, **on_gpu(dry=True, trace=tmp_path / "trace"))
    products = [
        record for record in last_step(read_traces(tmp_path / "trace")[0]) if record["kind"] == "product"
    ]
    assert products
    assert [product for product in products if product["alignment"] < 16] == []
