"""How a step is divided, among ranks and in time, must not show in its result."""

import numpy as np
import pytest

from benchmarks.contenders import ALL_BLOCKS
from tests.support import agreement
from tests.support.program import read_adapter, train

# With 13 rows, each epoch ends with a step of one row, so that some ranks have none.
JOB = {"global_batch_size": 6, "max_steps": 10, "lora_dropout": 0.2, "learning_rate": 2e-3}


@pytest.fixture(scope="module")
def alone(tiny, tmp_path_factory):
    return train(tmp_path_factory.mktemp("alone"), **tiny.options, **JOB)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("micro_batch_tokens", [None, 1, 60])
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_micro_batches_and_recomputation(ranks, micro_batch_tokens, recompute, tiny, alone, tmp_path):
    result = train(
        tmp_path,
        **tiny.options,
        **JOB,
        ranks=ranks,
        micro_batch_tokens=micro_batch_tokens,
        recomputed_blocks=ALL_BLOCKS if recompute else 0,
    )
    assert result.summary["world_size"] == ranks
    assert result.summary["plan"]["recomputed_blocks"] == (2 if recompute else 0)
    assert result.column("tokens") == alone.column("tokens")
    agreement.assert_same_result(result, alone, read_adapter(tiny.adapter))


def test_the_job_has_a_step_of_one_row(tiny, alone):
    lengths = [len(row["input_ids"]) for row in tiny.rows()]
    tokens = alone.column("tokens")
    assert tokens[2] in lengths
    assert sum(tokens[:3]) == sum(tokens[3:6]) == sum(lengths)
    assert tokens[:3] != tokens[3:6], "the second epoch was not shuffled anew"


@pytest.mark.parametrize("change", [{"lora_dropout": 0}, {"seed": 1, "data_seed": 42}, {"data_seed": 1}])
def test_dropout_and_seeds_do_change_the_result(change, tiny, alone, tmp_path):
    result = train(tmp_path, **tiny.options, **{**JOB, **change})
    with pytest.raises(AssertionError, match="tensors differ"):
        agreement.assert_same_result(result, alone, read_adapter(tiny.adapter))


def test_expanding_weights_as_needed_gives_the_same_bytes(tiny, alone, tmp_path):
    result = train(tmp_path, **tiny.options, **JOB, keep_expanded_weights=False)
    assert alone.summary["plan"]["keep_expanded_weights"]
    assert not result.summary["plan"]["keep_expanded_weights"]
    assert all(np.array_equal(result.adapter[name], tensor) for name, tensor in alone.adapter.items())


def test_a_new_adapter_and_random_weights_are_the_same_on_every_rank(tiny, tmp_path):
    job = {**tiny.options, **JOB, "adapter": None, "random_init": True}
    start = train(tmp_path / "start", **{**job, "max_steps": 1, "learning_rate": 1e-30}).adapter
    agreement.assert_same_result(train(tmp_path / "3", **job, nproc=3), train(tmp_path / "1", **job), start)
    for name, tensor in start.items():
        bound = tensor.shape[1] ** -0.5 if "lora_A" in name else 1e-29
        assert np.abs(tensor).max() <= bound
        assert "lora_B" in name or tensor.std() == pytest.approx(bound / 3**0.5, rel=0.1)


def test_dropouts_gradient_is_the_slope_of_its_loss(tiny, tmp_path):
    """No reference shares our masks, so this moves the adapter along the gradient and measures the loss."""
    from safetensors.numpy import save_file

    job = {**tiny.options, **JOB, **agreement.SHOW_GRADIENTS}
    start = read_adapter(tiny.adapter)
    gradients = agreement.gradients(train(tmp_path / "at", **job), start)

    def loss_after(distance, direction):
        folder = tmp_path / f"{distance}-{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        (folder / "adapter_config.json").write_bytes((tiny.adapter / "adapter_config.json").read_bytes())
        moved = {
            name: (tensor + distance * direction.get(name, 0)).astype(np.float32)
            for name, tensor in start.items()
        }
        save_file(moved, folder / "adapter_model.safetensors")
        return train(folder / "out", **{**job, "adapter": folder}).metrics[0]["loss"]

    for part in ("0.self_attn.v_proj.lora_A", "0.self_attn.q_proj.lora_B", "1.mlp.up_proj.lora_A"):
        name = f"base_model.model.model.layers.{part}.weight"
        norm = np.linalg.norm(gradients[name])
        direction = {name: gradients[name] / norm}
        assert (loss_after(0.01, direction) - loss_after(-0.01, direction)) / 0.02 == pytest.approx(
            norm, rel=2e-3
        )


def test_a_sum_in_bfloat16_only_rounds(tiny, alone, tmp_path):
    """The run fails if its replicas come to differ."""
    result = train(tmp_path, **tiny.options, **JOB, ranks=3, all_reduce_dtype="bfloat16")
    assert result.metrics[0]["loss"] == pytest.approx(alone.metrics[0]["loss"], rel=1e-6)
    assert 1e-6 < abs(result.metrics[0]["grad_norm"] / alone.metrics[0]["grad_norm"] - 1) < 2**-8
    assert result.column("loss") == pytest.approx(alone.column("loss"), rel=1e-3)
