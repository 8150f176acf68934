"""`ringtune download` fills the cache, so that train needs no network."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.mock_hub import MockHub
from tests.support.program import the_error
from tests.support.tiny import edit_json, make_tiny

NAME = "owner/tiny"


@pytest.fixture
def hub():
    with MockHub() as hub:
        yield hub


@pytest.fixture
def ringtune(hub, tmp_path):
    def run(command, offline=False, **options):
        return hub.run(tmp_path, command, {"HF_HUB_OFFLINE": 1 if offline else None}, **options)

    return run


def output_of(process):
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("family", "extra"),
    [
        ("llama", {}),
        ("llama", {"use_peft": False}),
        ("bart", {"eval_split": 0.2, "predict_with_generate": True}),
    ],
)
def test_train_then_works_offline(family, extra, hub, ringtune, tmp_path):
    tiny = make_tiny(tmp_path, family=family, shard_size="40KB")
    assert len(list(tiny.model.glob("*.safetensors"))) > 1
    commit = hub.serve(NAME, tiny.model)
    job = {"model_name_or_path": NAME, "train_file": tiny.data, "max_steps": 1, "max_new_tokens": 2, **extra}
    assert "ringtune download" in the_error(ringtune("train", offline=True, **job))

    folder = Path(output_of(ringtune("download", **job)).rstrip("\n"))
    assert folder.name == commit
    assert {path.name for path in folder.iterdir()} == {path.name for path in tiny.model.iterdir()}
    requests = hub.count()
    trained = ringtune("train", offline=True, json=True, **job)
    assert json.loads(output_of(trained))["model_commit"] == commit
    assert "not in the cache" not in trained.stderr
    assert hub.count() == requests


def test_it_fetches_once_and_only_what_is_needed(tiny, hub, ringtune, tmp_path):
    model = shutil.copytree(tiny.model, tmp_path / "model")
    (model / "pytorch_model.bin").write_bytes(b"the same weights again")
    hub.serve(NAME, model)
    output_of(ringtune("download", model_name_or_path=NAME, random_init=True))
    assert hub.count("model.safetensors") == 0
    for _ in range(2):
        output_of(ringtune("download", model_name_or_path=NAME))
    assert hub.count("model.safetensors", "GET") == 1
    assert hub.count("pytorch_model.bin") == 0


def test_an_adapter_names_its_base_and_revision(tiny, hub, ringtune, tmp_path):
    commit = hub.serve(NAME, tiny.model, revision="v2")
    adapter = shutil.copytree(tiny.adapter, tmp_path / "adapter")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=NAME, revision="v2")
    result = json.loads(output_of(ringtune("download", adapter=adapter, cache_dir="mine", json=True)))
    folder = tmp_path / "mine/models--owner--tiny/snapshots" / commit
    assert result == {"model": NAME, "commit": commit, "folder": str(folder)}
    assert (folder / "model.safetensors").is_file()


def test_a_model_that_cannot_be_trained_is_refused_before_its_weights(tiny, hub, ringtune, tmp_path):
    model = shutil.copytree(tiny.model, tmp_path / "model")
    edit_json(model / "config.json", model_type="mamba")
    hub.serve(NAME, model)
    assert "mamba" in the_error(ringtune("download", model_name_or_path=NAME))
    assert hub.count("model.safetensors") == 0


def test_a_folder_is_only_checked(tiny, hub, ringtune, tmp_path):
    model = shutil.copytree(tiny.model, tmp_path / "model")
    assert "nothing to download" in ringtune("download", model_name_or_path=model).stderr
    (model / "model.safetensors").unlink()
    assert "has no model.safetensors" in the_error(ringtune("download", model_name_or_path=model))
    assert hub.count() == 0


def test_no_model_and_an_unknown_one(ringtune):
    assert "--model_name_or_path" in the_error(ringtune("download"))
    assert "owner/absent" in the_error(ringtune("download", model_name_or_path="owner/absent"))
