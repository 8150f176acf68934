"""Packing and the other keys of recipes that change what a step holds, against TRL's SFTTrainer."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import agreement, reference, trl_reference
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.resuming import assert_identical
from tests.support.tiny import make_rows, write_rows

SETTINGS = {
    "max_length": 40,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "num_train_epochs": 2,
    "learning_rate": 2e-3,
    "warmup_steps": 0.2,
    "lr_scheduler_type": "cosine_with_min_lr",
    "lr_scheduler_kwargs": '{"min_lr_rate": 0.1}',
}
PLAIN = {"load_in_4bit": False, "shuffle": False}


def with_texts(tiny, folder, count):
    rows = [{"text": row["prompt"] + row["completion"] * 2} for row in make_rows("causal_lm", count)]
    return replace(tiny, data=write_rows(folder / "texts.jsonl", rows), chosen={"task": "causal_lm"})


@pytest.mark.parametrize(
    "keys",
    [
        {"packing": True},
        {"packing": True, "packing_strategy": "bfd_split"},
        {"packing": True, "packing_strategy": "wrapped"},
        {"dataloader_drop_last": True},
    ],
    ids=["bfd", "bfd_split", "wrapped", "drop_last"],
)
def test_steps_rates_and_losses_are_trls(keys, tiny, tmp_path):
    job = with_texts(tiny, tmp_path, 23)
    assert max(len(job.tokenizer().encode(row["text"])) for row in job.records()) > SETTINGS["max_length"]
    ours = train(tmp_path / "out", **job.options, **SETTINGS, **keys, **PLAIN)
    model = reference.load(job.model, job.adapter, load_in_4bit=False)
    theirs = trl_reference.train(job, model, **SETTINGS, **keys)
    for column in ("step", "learning_rate"):
        np.testing.assert_allclose(ours.column(column), theirs.column(column), rtol=1e-9, err_msg=column)
    agreement.assert_same_result(ours, theirs, read_adapter(job.adapter), agreement.WITH_THE_REFERENCE)


@pytest.mark.parametrize("strategy", ["bfd", "bfd_split", "wrapped"])
def test_thousands_of_rows_give_as_many_packs_as_in_trl(strategy, tiny, tmp_path):
    job, keys = with_texts(tiny, tmp_path, 2100), {"packing": True, "packing_strategy": strategy}
    (plan,) = answers(
        "plan", **job.options, **keys, max_length=40, global_batch_size=1, num_train_epochs=1, json=True
    )
    model = reference.load(job.model, job.adapter, load_in_4bit=False)
    assert plan["steps"] == len(
        trl_reference.make_trainer(job, model, tmp_path, **keys, max_length=40).train_dataset
    )


def test_the_same_on_three_ranks_and_across_a_resume(tiny, tmp_path):
    job = {**tiny.options, "packing": True, "max_length": 64, "global_batch_size": 2, "max_steps": 6}
    one = train(tmp_path / "one", **job, save_steps=3)
    agreement.assert_same_result(train(tmp_path / "three", **job, ranks=3), one, read_adapter(tiny.adapter))
    checkpoint = tmp_path / "one/checkpoint-3"
    train(tmp_path / "again", **job, save_steps=3, resume_from_checkpoint=checkpoint)
    assert_identical(tmp_path / "again", tmp_path / "one")
    unpacked = run(
        "train", **job | {"packing": False}, output_dir=tmp_path / "x", resume_from_checkpoint=checkpoint
    )
    assert "packing" in the_error(unpacked)


def test_packing_needs_a_length(tiny):
    assert "Set max_length" in the_error(run("plan", **tiny.options, packing=True))
