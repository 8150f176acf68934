"""Tiles, offloading and paging against the plain plan, and the 8-bit optimiser against bitsandbytes'."""

import numpy as np
import pytest

from tests.support import agreement, reference
from tests.support.architectures import ALIGNED
from tests.support.program import read_adapter, train
from tests.support.simulated import on_gpu
from tests.support.tiny import make_tiny

JOB = {"global_batch_size": 3, "max_steps": 3, "lora_dropout": 0.1, "learning_rate": 2e-3, "dtype": "float32"}


def in_small_copies():
    return {**on_gpu(), "env": {"RINGTUNE_TEST_SMALL_CHUNKS": "1"}}


@pytest.mark.parametrize(
    "making",
    [
        {},
        {"family": "phi", "config": {"resid_pdrop": 0.1}},
        {"family": "bart", "config": {"dropout": 0.1, "activation_dropout": 0.1}},
    ],
    ids=str,
)
def test_tiles_chunks_and_offloaded_inputs_change_nothing(making, tmp_path):
    tiny = make_tiny(tmp_path, **making)
    job = {**tiny.options, **JOB, **agreement.SHOW_GRADIENTS}

    def gradients(name, **options):
        result = train(tmp_path / name, **job, **options)
        assert options.keys() - {"program", "device", "env"} <= {
            key for key, value in result.summary["plan"].items() if value
        }
        return agreement.gradients(result, read_adapter(tiny.adapter))

    expected = gradients("plain")
    agreement.assert_tensors_agree(
        gradients("tiled", mlp_tile_tokens=7, loss_chunk_tokens=5, recomputed_blocks=1), expected, 1e-5
    )
    offloaded = gradients(
        "offloaded",
        activation_offloading=True,
        micro_batch_tokens=50,
        mlp_tile_tokens=30,
        **in_small_copies(),
    )
    agreement.assert_tensors_agree(offloaded, expected, 1e-4)


@pytest.mark.parametrize(
    ("plain", "paged"), [("adamw_torch", "paged_adamw_32bit"), ("adamw_8bit", "paged_adamw_8bit")]
)
def test_paged_state_gives_the_same_bytes(plain, paged, tiny, tmp_path):
    job = {
        **tiny.options,
        **JOB,
        **in_small_copies(),
        "adapter": None,
        "use_peft": False,
        "global_batch_size": 1,
        "weight_decay": 0.1,
    }
    expected, found = (train(tmp_path / optim, **job, optim=optim) for optim in (plain, paged))
    assert found.summary["plan"]["offload_optimizer"]
    assert not expected.summary["plan"]["offload_optimizer"]
    assert all(np.array_equal(found.adapter[name], tensor) for name, tensor in expected.adapter.items())


def test_8_bit_state_is_as_near_to_float32_as_bitsandbytes(tmp_path):
    """Each matrix has the 4,096 values from which on bitsandbytes quantises its state."""
    tiny = make_tiny(tmp_path, {**ALIGNED, "num_key_value_heads": 4}, {"r": 64})
    steps = {"max_steps": 10, "per_device_train_batch_size": 4, "learning_rate": 1e-3}
    job = {**tiny.options, **steps, "shuffle": False, "load_in_4bit": False}
    start = read_adapter(tiny.adapter)

    def update(result):
        return np.concatenate([change.ravel() for change in agreement.updates(result, start).values()])

    exact = update(train(tmp_path / "32", **job))
    ours = agreement.relative_error(update(train(tmp_path / "8", **job, optim="adamw_8bit")), exact)
    model = reference.load(tiny.model, tiny.adapter, load_in_4bit=False)
    theirs = agreement.relative_error(
        update(reference.train(model, tiny.rows(), **steps, optim="adamw_8bit")), exact
    )
    print("from float32 AdamW:", ours, "and bitsandbytes", theirs)
    assert 1e-4 < ours < 1.05 * theirs
