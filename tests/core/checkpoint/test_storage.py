"""Checkpoints on storage that fails, damages them, or can do little."""

import hashlib
import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.program import run, the_error, train
from tests.support.resuming import assert_identical, checkpoints
from tests.support.running import start, with_faults

AUTO = {"resume_from_checkpoint": "auto"}
SHORT_LEASE = {"RINGTUNE_TEST_SHORT_LEASE": "1"}


@pytest.fixture(scope="module")
def job(tiny):
    return {
        **tiny.options,
        "global_batch_size": 4,
        "max_steps": 6,
        "save_steps": 2,
        "logging_steps": 1,
        "lora_dropout": 0.1,
    }


@pytest.fixture(scope="module")
def whole(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    train(folder, **job)
    return folder


@pytest.fixture
def out(whole, tmp_path):
    """With the checkpoints of steps 2 and 4."""
    for name in ("checkpoint-2", "checkpoint-4"):
        shutil.copytree(whole / name, tmp_path / "out" / name)
    return tmp_path / "out"


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def claim_version_3(path):
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 3'))


@pytest.mark.parametrize(
    ("name", "harm", "told"),
    [
        ("optimizer.safetensors", flip, "optimizer.safetensors does not match its checksum"),
        ("adapter_model.safetensors", cut, "adapter_model.safetensors is cut off"),
        ("ringtune_state.json", flip, "ringtune_state.json does not match its checksum"),
        ("metrics.jsonl", lambda path: path.unlink(), "metrics.jsonl is missing"),
        ("manifest.json", cut, "manifest.json is cut off"),
        ("manifest.json", claim_version_3, "does not match its own checksum"),
        ("manifest.json", lambda path: path.unlink(), "never finished"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name_and_skipped_by_auto(job, whole, out, name, harm, told):
    harm(out / "checkpoint-4" / name)
    assert told in the_error(run("train", **job, output_dir=out, resume_from_checkpoint=out / "checkpoint-4"))
    log = train(out, **job, **AUTO).log
    assert "checkpoint-4 is damaged, and is skipped" in log
    assert told in log
    assert "Resuming after step 2" in log
    assert_identical(out, whole)


def test_a_read_error_falls_back_but_never_to_a_fresh_start(job, out):
    faded = with_faults(STORAGE_FAULT=f"faded {out}/checkpoint-")
    assert "Input/output error" in the_error(run("train", **job, **AUTO, output_dir=out, env=faded))
    faded = with_faults(STORAGE_FAULT=f"faded {out}/checkpoint-4")
    assert "Resuming after step 2" in train(out, **job | {"max_steps": 3}, **AUTO, env=faded).log


def test_a_damaged_checkpoint_takes_no_sound_ones_place(job, out):
    flip(out / "checkpoint-4/optimizer.safetensors")
    train(out, **job | {"max_steps": 3}, **AUTO, save_total_limit=2)
    assert checkpoints(out) == [2, 3]


@pytest.mark.parametrize(
    ("harm", "name"), [(cut, "notes.txt"), (Path.unlink, "notes.txt"), (Path.unlink, "plots/metrics.jsonl")]
)
def test_a_users_file_outlives_the_manifest_of_its_checkpoint(job, out, harm, name):
    """Whether the checkpoint is in the run's way, or one too many."""
    mine = out / "checkpoint-4" / name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    harm(out / "checkpoint-4/manifest.json")
    for afresh_or_resumed in (AUTO, {"overwrite_output_dir": True}):
        assert f"did not write {mine}" in the_error(run("train", **job, **afresh_or_resumed, output_dir=out))
    train(out, **job | {"max_steps": 3}, **AUTO, save_total_limit=1)
    assert checkpoints(out) == [3, 4]
    assert mine.read_text() == "mine"


def test_a_checkpoint_of_a_later_format_is_not_taken_for_damage(job, out):
    path = out / "checkpoint-4/manifest.json"
    manifest = {key: value for key, value in json.loads(path.read_text()).items() if key != "sha256"} | {
        "format_version": 2
    }
    checksum = hashlib.sha256(
        json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()
    path.write_text(json.dumps(manifest | {"sha256": checksum}))
    assert "upgrade" in the_error(run("train", **job, **AUTO, output_dir=out))


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("full checkpoint-4/optimizer", "optimizer.safetensors: No space left on device"),
        ("full checkpoint-4/manifest", "manifest.json: No space left on device"),
        ("garbled checkpoint-4/adapter_model", "does not read back as it was written"),
    ],
)
def test_a_failed_save_leaves_the_checkpoint_before_it(job, whole, tmp_path, fault, told):
    process = run(
        "train", **job, output_dir=tmp_path, save_total_limit=1, env=with_faults(STORAGE_FAULT=fault)
    )
    message = the_error(process, status=1)
    assert told in message
    assert "checkpoint-2 is whole" in message
    assert checkpoints(tmp_path) == [2]
    assert "Resuming after step 2" in train(tmp_path, **job, **AUTO).log
    assert_identical(tmp_path, whole)


@pytest.mark.parametrize(
    ("place", "change"),
    [
        ("checkpoint-4", 2),
        ("checkpoint-4/manifest", 2),
        ("checkpoint-2/manifest", 3),  # opened, written, removed
        ("checkpoint-2/adapter_config", 3),
        ("out/adapter_config", 1),
        ("checkpoint-6/opt", 1),
    ],
)
def test_a_kill_within_a_save_or_a_removal_loses_nothing(job, whole, tmp_path, place, change):
    out = tmp_path / "out"
    faults = with_faults(STORAGE_FAULT=f"killed {place}", KILLED_AT=str(change))
    process = run("train", **job, output_dir=out, save_total_limit=1, env=faults)
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert "Resuming after step" in train(out, **job, **AUTO, save_total_limit=1).log
    assert_identical(out, whole)
    assert checkpoints(out) == [6]


def test_storage_without_append_rename_or_locks(job, whole, tmp_path):
    volume = with_faults(STORAGE_FAULT=f"volume {tmp_path}", **SHORT_LEASE)
    train(tmp_path, **job, save_total_limit=2, env=volume)
    assert_identical(tmp_path, whole)

    # As a kill while the summary was written over would leave it.
    shutil.rmtree(tmp_path / "checkpoint-6")
    cut(tmp_path / "summary.json")
    (tmp_path / ".ringtune.lock").write_text(f"{0:032} machine node07 3\n")
    log = train(tmp_path, **job, **AUTO, env=volume).log
    assert "A run on node07 has been writing" in log
    assert "Resuming after step 4" in log
    assert_identical(tmp_path, whole)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
        {path.name for path in whole.iterdir()} - {"checkpoint-2"}
    )


@pytest.mark.parametrize("has_locks", [True, False])
def test_two_jobs_cannot_write_one_folder(job, tmp_path, has_locks):
    storage = {} if has_locks else with_faults(STORAGE_FAULT=f"volume {tmp_path}")
    endless = {
        **job,
        "max_steps": 10**6,
        "save_strategy": "no",
        "logging_steps": 1000,
        "output_dir": tmp_path,
    }
    with start(**endless, env=storage | SHORT_LEASE) as first:
        first.wait_for("step 1/")
        second = run("train", **endless, **AUTO, overwrite_output_dir=True, env=storage)
        assert "another run" in the_error(second)
        first.process.send_signal(signal.SIGTERM)
        assert first.finish().returncode == 75


def test_a_job_that_has_lost_its_folder_writes_no_checkpoint(job, tmp_path):
    with start(**job | {"max_steps": 10**6}, save_strategy="no", output_dir=tmp_path) as first:
        first.wait_for("step 1/")
        (tmp_path / ".ringtune.lock").write_text(f"{0:032} machine node07 1\n")
        first.process.send_signal(signal.SIGTERM)
        assert "on node07, has taken over" in the_error(first.finish(), status=1)
    assert checkpoints(tmp_path) == []
