"""NEFTune's noise is as large as Trainer's, only in training, and the same however a run is spread."""

import numpy as np
import pytest
import torch
from transformers.integrations.neftune import activate_neftune

from tests.support import agreement, reference
from tests.support.program import read_adapter, train
from tests.support.simulated import on_gpu
from tests.support.tiny import write_rows


def test_the_mean_loss_is_that_under_trainers_noise(tiny, tmp_path):
    """No reference shares the random numbers, so both sides average over many copies of one row."""
    copies, alpha = 400, 4
    data = write_rows(tmp_path / "copies.jsonl", tiny.records()[:1] * copies)
    job = {**tiny.options, "train_file": data, "load_in_4bit": False, "global_batch_size": copies}
    ours = train(tmp_path / "out", **job, max_steps=1, neftune_noise_alpha=alpha).metrics[0]["loss"]

    def theirs(alpha):
        torch.manual_seed(0)
        model = reference.load(tiny.model, tiny.adapter, load_in_4bit=False).train()
        activate_neftune(model, alpha)
        with torch.no_grad():
            return model(**reference.padded(tiny.rows()[:1] * copies)).loss.item()

    losses = np.array([theirs(alpha * factor) for factor in (0, 0.5, 1, 2)])
    print(ours, losses)
    assert np.argmin(abs(losses - ours)) == 2


def test_the_same_on_any_ranks_plan_and_device(tiny, tmp_path):
    job = {**tiny.options, "max_steps": 3, "global_batch_size": 5, "neftune_noise_alpha": 5}
    one = train(tmp_path / "one", **job)
    start = read_adapter(tiny.adapter)
    two = train(tmp_path / "two", **job, ranks=2, micro_batch_tokens=1, recomputed_blocks=9)
    agreement.assert_same_result(two, one, start)
    gpu = train(tmp_path / "gpu", **job, **on_gpu(), dtype="float32")
    agreement.assert_same_result(gpu, one, start, agreement.WITH_THE_REFERENCE)


def test_evaluation_has_no_noise(tiny, tmp_path):
    job = {**tiny.options, "max_steps": 1, "learning_rate": 1e-30, "eval_file": tiny.data}
    noisy, quiet = (train(tmp_path / str(alpha), **job, neftune_noise_alpha=alpha) for alpha in (5, 0))
    assert noisy.metrics[0]["loss"] != pytest.approx(quiet.metrics[0]["loss"], rel=1e-4)
    assert noisy.evaluations[0]["eval_loss"] == quiet.evaluations[0]["eval_loss"]
