"""The benchmark's checks, on a tiny model. Nothing here is timed."""

import argparse
import sys
from dataclasses import asdict, replace

import pytest
import torch

from benchmarks.contenders import ContenderFailedError, Recipe, idle_bytes
from benchmarks.contest import Contest
from benchmarks.jobs import DOLLY
from benchmarks.python_stack import load_model
from benchmarks.ranks import run, timed_steps
from tests.support.architectures import ALIGNED
from tests.support.program import RINGTUNE
from tests.support.tiny import make_tiny


@pytest.fixture
def contest(tiny, tmp_path):
    benchmark = replace(DOLLY, model=str(tiny.model), file=tiny.data.name, batch=2, steps=2, max_length=64)
    given = argparse.Namespace(data=tiny.data.parent, program=str(RINGTUNE), device="cpu", dtype="float32")
    return Contest(benchmark, given, tmp_path)


def test_a_padding_free_peer_finds_ringtunes_loss(contest):
    recipe = Recipe(2, padding_free=True)
    assert len(contest.peer(recipe).losses) == 2
    assert contest.checked == {recipe}


def test_a_peer_with_another_loss_is_not_timed(contest, monkeypatch):
    # The peer then scores other rows than ringtune does.
    monkeypatch.setattr("benchmarks.contest.tokenised_rows", lambda _: contest.rows[2:])
    with pytest.raises(ContenderFailedError, match="different losses"):
        contest.peer(Recipe(2))


def test_a_quantised_peer_evaluates_in_the_dtype_that_it_trains_in(contest, monkeypatch, tmp_path):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
    job = replace(contest.job, model=str(make_tiny(tmp_path, ALIGNED).model))
    model = load_model({**asdict(job), "rows": contest.rows, "load_in_4bit": True})
    ids = torch.tensor([contest.rows[0]["input_ids"]])
    with torch.no_grad():
        in_training = model.train()(ids).logits
        torch.testing.assert_close(model.eval()(ids).logits, in_training)


def test_one_rank_and_two_are_timed_on_the_same_tokens(contest):
    one, two = ([line["tokens"] for line in timed_steps(run(contest.job, ranks))] for ranks in (1, 2))
    assert two == [one[0] + one[1], one[2] + one[3]]


def test_idle_memory_is_what_a_program_holds_when_it_reads_its_job():
    code = "import sys; before = b'x' * 2**26; open(sys.argv[1]).read(); after = b'x' * 2**28"
    assert 2**26 < idle_bytes(sys.executable, "-c", code) < 2**27
    with pytest.raises(ContenderFailedError, match="before it read its job"):
        idle_bytes(sys.executable, "-c", "pass")
