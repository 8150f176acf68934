"""Checkpoints from before the corrections of the tokens resume, with the settings that they recorded."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.jobs import run_job
from tests.support.program import answers, read_result, the_error
from tests.support.tiny import edit_json, write_rows

HERE = Path(__file__).parent
CORRECTED = "goes on with the corrected tokens"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(HERE / "token_rules_1", tmp_path, dirs_exist_ok=True)
    shutil.copytree(HERE / "format_1/model", tmp_path / "model")
    edit_json(tmp_path / "model/config.json", max_position_embeddings=2048)
    monkeypatch.chdir(tmp_path)


def resume(name, **options):
    process = run_job("train", f"{name}.yaml", resume_from_checkpoint="auto", **options)
    assert process.returncode == 0, process.stderr
    assert "Resuming after step" in process.stderr
    return read_result(Path(name), process.stderr)


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("name", ["long", "labels"])
def test_the_recorded_settings_give_the_unbroken_run(name):
    unbroken = read_rows(f"{name}/metrics.jsonl")
    found = resume(name)
    for column in ("step", "loss", "grad_norm", "learning_rate", "tokens"):
        assert found.column(column) == pytest.approx([line[column] for line in unbroken], rel=1e-4)
    assert CORRECTED not in found.log
    # The checkpoint that this run wrote keeps them in turn.
    assert resume(name, num_train_epochs=5).column("tokens") == [unbroken[0]["tokens"]] * 5


@pytest.mark.parametrize("name", ["spaces", "chats"])
def test_corrected_tokens_are_taken_up_and_reported(name):
    unbroken = [line["loss"] for line in read_rows(f"{name}/metrics.jsonl") if "loss" in line]
    found = resume(name)
    assert found.column("loss")[:2] == unbroken[:2]
    assert found.column("loss")[2] != pytest.approx(unbroken[2], rel=1e-4)
    assert any(CORRECTED in warning for warning in found.summary["warnings"])

    # From here on, other tokens mean other data.
    write_rows(Path(f"{name}.jsonl"), read_rows(f"{name}.jsonl")[::-1])
    process = run_job("train", f"{name}.yaml", resume_from_checkpoint="auto", num_train_epochs=5)
    assert "in another order" in the_error(process)


def test_other_data_is_not_taken_for_a_correction():
    def refusal(**options):
        return the_error(run_job("train", "chats.yaml", resume_from_checkpoint="auto", **options))

    rows = read_rows("chats.jsonl")
    assert "train_file was" in refusal(train_file=write_rows(Path("other.jsonl"), rows[::-1]))
    assert "assistant_only_loss was" in refusal(assistant_only_loss=False)
    write_rows(Path("chats.jsonl"), rows[1:])
    os.utime("chats/checkpoint-2/tokenizer.json", (0, 0))
    assert "had 8 rows" in refusal()


def test_the_adapters_predict_and_merge():
    job = {"model_name_or_path": "model", "adapter": "labels/checkpoint-2"}
    (scores, *_) = (line["scores"] for line in answers("predict", **job, predict_file="labels.jsonl"))
    assert list(scores) == ["-1", "Billing", "billing", "billing,tech"]
    assert answers("eval", **job, eval_file="labels.jsonl")[0]["eval_class_rows"] == dict.fromkeys(scores, 2)

    job["adapter"] = "chats/checkpoint-2"
    plain = write_rows(Path("plain.jsonl"), [{"prompt": "ring"}])
    chat = write_rows(Path("chat.jsonl"), [{"messages": [{"role": "user", "content": "ring"}]}])
    expected = answers("predict", **job, predict_file=chat, max_new_tokens=8)
    assert answers("predict", **job, predict_file=plain, max_new_tokens=8) == expected
    assert answers("predict", **job, predict_file=plain, max_new_tokens=8, as_chat=False) != expected
    answers("merge", **job, output_dir="merged")
    assert json.loads(Path("merged/ringtune.json").read_text())["prompt_form"] == "chat"
