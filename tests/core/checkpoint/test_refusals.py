"""What a resume must not accept, and what a fresh start must not replace."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from tests.support.program import run, the_error, train
from tests.support.resuming import checkpoints, stop_at
from tests.support.tiny import edit_json, write_rows


@pytest.fixture(scope="module")
def job(tiny):
    return {**tiny.options, "adapter": None, "per_device_train_batch_size": 4, "max_steps": 4}


@pytest.fixture(scope="module")
def stopped_once(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    stop_at(2, folder, **job)
    return folder


@pytest.fixture
def stopped(stopped_once, tmp_path):
    return shutil.copytree(stopped_once, tmp_path / "out")


def refusal(folder, job, **changes):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    message = the_error(
        run("train", **{"resume_from_checkpoint": "auto", **job, **changes}, output_dir=folder)
    )
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
    return message


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        (
            {"per_device_train_batch_size": 3, "seed": 1, "lora_r": 4},
            ["global_batch_size was 4, and is 3", "seed was 42", "lora_r was 16"],
        ),
        (
            {"optim": "adamw_8bit", "load_in_4bit": False, "shuffle": False},
            ["optim was", "load_in_4bit was", "shuffle was"],
        ),
        ({"max_length": 9}, ["training data had 13 rows", "max_length was null, and is 9"]),
        ({"lora_target_modules": "q_proj"}, ["down_proj.lora_A.weight was trained in it"]),
        ({"lora_modules_to_save": "norm"}, ["model.norm.weight was not trained in it"]),
        (
            {"eval_split": 0.3, "load_best_model_at_end": True},
            ["evaluation data had 0 rows", "load_best_model_at_end was"],
        ),
    ],
)
def test_changed_options_are_named_together(stopped, job, changes, named):
    message = refusal(stopped, job, **changes)
    assert [part for part in named if part not in message] == []


def test_the_data_may_move_and_change_format_but_not_content(stopped, job, tiny, tmp_path):
    rows = tiny.records()
    assert "in another order" in refusal(
        stopped, job, train_file=write_rows(tmp_path / "a.jsonl", rows[::-1])
    )
    assert "and has 12 rows" in refusal(stopped, job, train_file=write_rows(tmp_path / "b.jsonl", rows[1:]))
    (tmp_path / "rows.tsv").write_text(
        "prompt\tcompletion\n" + "".join(f"{row['prompt']}\t{row['completion']}\n" for row in rows)
    )
    same = {
        "train_file": tmp_path / "rows.tsv",
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
    }
    assert "Resuming after step 2" in train(stopped, **job | same, resume_from_checkpoint="auto").log


def test_the_base_model_may_move_but_not_change(stopped, job, tiny, tmp_path):
    moved = shutil.copytree(tiny.model, tmp_path / "moved")
    edit_json(moved / "config.json", rms_norm_eps=0.1)
    assert "another config.json" in refusal(stopped, job, model_name_or_path=moved)

    shutil.copy(tiny.model / "config.json", moved)
    weights = load_file(tiny.model / "model.safetensors")
    weights["model.embed_tokens.weight"][-1, -1] += 1
    save_file(weights, moved / "model.safetensors")
    assert "other weights" in refusal(stopped, job, model_name_or_path=moved)

    shutil.copy(tiny.model / "model.safetensors", moved)
    edit_json(moved / "config.json", transformers_version="9")
    assert (
        "Resuming after step 2"
        in train(stopped, **job | {"model_name_or_path": moved}, resume_from_checkpoint="auto").log
    )


def test_a_fresh_start_replaces_checkpoints_only_when_asked(stopped, job):
    assert "--resume_from_checkpoint auto" in refusal(stopped, job, resume_from_checkpoint=None)
    inside = {
        "resume_from_checkpoint": None,
        "adapter": stopped / "checkpoint-2",
        "overwrite_output_dir": True,
    }
    assert "is a checkpoint in output_dir" in refusal(stopped, job, **inside)
    train(stopped, **job | {"max_steps": 1}, overwrite_output_dir=True)
    assert checkpoints(stopped) == [1]


def test_what_is_no_checkpoint_is_refused_and_left_alone(stopped, job, tiny):
    assert "no folder" in refusal(stopped, job, resume_from_checkpoint=stopped / "checkpoint-9")
    assert f"such as {stopped}/checkpoint-2" in refusal(stopped, job, resume_from_checkpoint=stopped)
    assert "pass it as adapter" in refusal(stopped, job, resume_from_checkpoint=tiny.adapter)

    theirs = shutil.copytree(tiny.adapter, stopped / "checkpoint-500")
    (theirs / "manifest.json").write_text("{}")
    assert "checkpoint-500 is not a checkpoint of ringtune's" in refusal(stopped, job)
    train(stopped, **job, overwrite_output_dir=True, save_total_limit=1)
    assert checkpoints(stopped) == [4, 500]
    assert (theirs / "adapter_model.safetensors").exists()


def test_faults_of_the_folder_and_of_both_data_sets_come_in_one_message(stopped, job, tmp_path):
    (tmp_path / "train.jsonl").write_text('{"text": "ring"}\n{"text": \n')
    (tmp_path / "eval.jsonl").write_text('{"text": "ring"}\n{"text": "tune"}\n{"text": [1]}\n')
    files = {"train_file": tmp_path / "train.jsonl", "eval_file": tmp_path / "eval.jsonl"}
    message = refusal(stopped, job, **files, resume_from_checkpoint=None, ranks=2)
    assert [part for part in ("already holds", "train.jsonl:2", "eval.jsonl:3") if part not in message] == []
