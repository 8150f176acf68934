"""16-bit training, on the CPU and on the simulated GPU, against float32 on the CPU."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.contenders import ALL_BLOCKS
from tests.support import agreement
from tests.support.architectures import ALIGNED
from tests.support.program import read_adapter, run, the_error, train
from tests.support.simulated import on_gpu
from tests.support.tiny import make_tiny

JOB = {"global_batch_size": 5, "lora_dropout": 0.1, "learning_rate": 2e-3}
TOLERANCES = {
    "float32": agreement.BETWEEN_OUR_RUNS,
    "bfloat16": agreement.BFLOAT16,
    "float16": agreement.FLOAT16,
}


@pytest.fixture(scope="module", params=["awkward", "aligned"])
def model(request, tmp_path_factory):
    config = {**ALIGNED, "attention_bias": True} if request.param == "aligned" else {}
    return make_tiny(tmp_path_factory.mktemp(request.param), config, dtype=torch.bfloat16)


@pytest.mark.parametrize(
    ("gpu", "dtype", "attention"),
    [
        (None, "bfloat16", None),
        (None, "float16", None),
        ("h100", "float32", None),
        ("h100", "bfloat16", "flash"),
        ("h100", "float16", "efficient"),
    ],
)
def test_first_gradients(gpu, dtype, attention, model, tmp_path):
    job = {**model.options, **JOB, **agreement.SHOW_GRADIENTS}
    place = on_gpu(gpu) if gpu else {}
    found = train(tmp_path / "found", **job, **place, dtype=dtype, attn_implementation=attention)
    assert found.summary["options"]["dtype"] == dtype
    agreement.assert_same_result(
        found, train(tmp_path / "expected", **job), read_adapter(model.adapter), TOLERANCES[dtype]
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_loss_follows_float32s_curve(dtype, model, tmp_path):
    job = {**model.options, **JOB, "max_steps": 15, "learning_rate": 1e-2}
    expected = train(tmp_path / "expected", **job).column("loss")
    assert expected[-1] < 0.8 * expected[0]
    found = train(tmp_path / "found", **job, dtype=dtype, ranks=2, recomputed_blocks=ALL_BLOCKS)
    np.testing.assert_allclose(found.column("loss"), expected, rtol=4 * TOLERANCES[dtype].loss)


def test_heads_too_large_for_flash_attention_take_the_other_kernel(tmp_path):
    wide = make_tiny(tmp_path, {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 264})
    job = {**wide.options, **JOB, **agreement.SHOW_GRADIENTS}
    found = train(tmp_path / "found", **job, **on_gpu())
    agreement.assert_same_result(
        found, train(tmp_path / "expected", **job), read_adapter(wide.adapter), agreement.BFLOAT16
    )


@pytest.mark.parametrize(("card", "dtype"), [("l4", "bfloat16"), ("t4", "float16")])
def test_a_gpus_default_dtype(card, dtype, tiny, tmp_path):
    job = {**tiny.options, **JOB, "adapter": None, "random_init": True, "max_steps": 2}
    result = train(tmp_path / "found", **job, **on_gpu(card))
    assert result.summary["options"]["dtype"] == dtype
    expected = train(tmp_path / "expected", **job).column("loss")
    np.testing.assert_allclose(result.column("loss"), expected, rtol=TOLERANCES[dtype].loss)


@pytest.mark.parametrize(
    ("option", "cause"), [({"bf16": True}, "lacks it"), ({"attn_implementation": "flash"}, "needs sm_80")]
)
def test_an_old_gpu_refuses_what_it_lacks(option, cause, tiny, tmp_path):
    process = run("train", **tiny.options, **option, output_dir=tmp_path, **on_gpu("t4"))
    assert cause in the_error(process)


@pytest.mark.parametrize("place", ["plain", "sharded and streamed", "so on GPUs"])
def test_float16_overflow_lowers_the_scale_on_all_ranks_and_spares_the_weights(place, tmp_path):
    # Small embeddings have large gradients. One row leaves the second rank idle: it sees no overflow itself.
    tiny = make_tiny(tmp_path, {"initializer_range": 0.004, "rms_norm_eps": 1e-9}, {"lora_alpha": 0.05})
    weights = load_file(tiny.model / "model.safetensors")
    weights["model.norm.weight"] *= 20
    save_file(weights, tiny.model / "model.safetensors")
    data = tmp_path / "one.jsonl"
    data.write_text('{"prompt": "ring tune", "completion": " rank"}\n')
    job = {**tiny.options, "train_file": data, "learning_rate": 1e-3, "lr_scheduler_type": "constant"}
    ranks = on_gpu(gpus=2) if place == "so on GPUs" else {"ranks": 2}
    lean = {} if place == "plain" else {"shard_optimizer": True, "stream_weights": True}
    found = train(tmp_path / "found", **job, max_steps=12, fp16=True, **ranks, **lean)

    skipped = found.summary["skipped_steps"]
    assert 3 < skipped < 10, "more skips in a row than would stop a run for any other reason"
    assert found.column("grad_norm")[:skipped] == [None] * skipped
    assert found.column("loss_scale") == [65536 / 2 ** min(step, skipped) for step in range(12)]
    assert len(set(found.column("loss")[: skipped + 1])) == 1

    expected = train(tmp_path / "expected", **job, max_steps=12 - skipped)
    np.testing.assert_allclose(found.column("loss")[skipped:], expected.column("loss"), rtol=5e-3)
    np.testing.assert_allclose(found.column("grad_norm")[skipped:], expected.column("grad_norm"), rtol=2e-2)


def test_a_loss_that_stays_not_finite_stops_all_ranks(own_tiny, tmp_path):
    path = own_tiny.model / "model.safetensors"
    weights = load_file(path)
    weights["model.norm.weight"][3] = torch.nan
    save_file(weights, path)
    process = run(
        "train", **own_tiny.options, output_dir=tmp_path / "out", ranks=2, max_steps=9, logging_steps=1
    )
    assert "not finite 3 times in a row" in the_error(process, status=1)
    assert '"status": "failed"' in (tmp_path / "out/summary.json").read_text()
    assert '"loss":null' in (tmp_path / "out/metrics.jsonl").read_text()
    assert not (tmp_path / "out/adapter_model.safetensors").exists()
