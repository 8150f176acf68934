"""push_to_hub and `ringtune upload`, against a server that huggingface_hub's own upload satisfies too."""

import json
import shlex
import socket
import subprocess
import sys

import pytest

from tests.support.mock_hub import Answer
from tests.support.mock_hub_api import PART_BYTES, TOKEN, MockHubApi
from tests.support.program import RINGTUNE, the_error
from tests.support.tiny import write_rows

WITH_TOKEN = {"HF_TOKEN": TOKEN}


@pytest.fixture
def hub():
    with MockHubApi() as hub:
        yield hub


@pytest.fixture
def push(hub, tiny, tmp_path):
    def train(variables=WITH_TOKEN, **options):
        job = {**tiny.options, "max_steps": 2, "save_steps": 1, "output_dir": "mine", "push_to_hub": True}
        process = hub.run(tmp_path, "train", variables, **job | options)
        assert process.returncode == 0, process.stderr
        return process.stderr

    return train


def test_huggingface_hub_uploads_the_same_weights(hub, push, tmp_path):
    push(adapter=None, use_peft=False, hub_model_id="team/ours", ranks=2)
    weights = (tmp_path / "mine/model.safetensors").read_bytes()
    assert len(weights) > 2 * PART_BYTES
    assert hub.files("team/ours")["model.safetensors"] == weights
    assert hub.calls.count("commit") == 1

    program = (
        "import huggingface_hub as hub\n"
        "hub.create_repo('team/theirs', private=True)\n"
        "hub.upload_folder(repo_id='team/theirs', folder_path='mine', ignore_patterns='checkpoint-*')\n"
        "print(hub.hf_hub_download('team/ours', 'config.json'))"
    )
    with MockHubApi() as other:
        other.serve("team/ours", tmp_path / "mine")
        environment = other.environment(tmp_path / "hf", **WITH_TOKEN, HF_HUB_DISABLE_XET=1)
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert other.files("team/theirs")["model.safetensors"] == weights
        assert other.is_private("team/theirs")
        assert set(hub.calls) <= set(other.calls)


def test_what_was_uploaded_gives_the_same_answers(hub, push, tiny, tmp_path):
    hub.serve("o/base", tiny.model)
    push(model_name_or_path="o/base", adapter=None, hub_private_repo=False, hub_revision="v1")
    assert (hub.is_private("me/mine"), hub.files("me/mine")) == (False, {})
    (tmp_path / "copy").mkdir()
    for name, content in hub.files("me/mine", "v1").items():
        (tmp_path / "copy" / name).write_bytes(content)
    local, uploaded = (
        json.loads(hub.run(tmp_path, "eval", adapter=name, eval_file=tiny.data).stdout)
        for name in ("mine", "copy")
    )
    assert uploaded["eval_loss"] == local["eval_loss"]


def test_nothing_private_goes_up(hub, push, tiny, tmp_path):
    turns = [("system", "the secret rule"), ("user", "ring"), ("assistant", "tune")]
    data = write_rows(tmp_path / "rows.jsonl", [{"messages": [{"role": r, "content": c} for r, c in turns]}])
    (tmp_path / "t.jinja").write_text("{% for m in messages %}{{ m.content }}</s>{% endfor %}")
    push(train_file=data, eval_file=data, chat_template=tmp_path / "t.jinja", report_to="tensorboard")
    (tmp_path / "mine/notes.txt").write_text("the secret notes")
    assert hub.run(tmp_path, "upload", WITH_TOKEN, output_dir=tmp_path / "mine").stdout.endswith("/me/mine\n")

    files = hub.files("me/mine")
    assert hub.is_private("me/mine")
    assert {"adapter_model.safetensors", "adapter_config.json", "README.md", "tokenizer.json"} <= set(files)
    for secret in ("the secret", "rows.jsonl", str(tmp_path.parent), str(tiny.model), TOKEN):
        assert [name for name in files if secret.encode() in files[name]] == [], secret
    assert socket.gethostname().encode() not in files["README.md"].split()


@pytest.mark.parametrize("step", ["create", "put", "commit", "the token"])
def test_a_failed_upload_loses_nothing_and_says_how_to_repeat_it(step, hub, push, tmp_path):
    hub.spoilt[step].extend(Answer(400) for _ in range(2 if step == "create" else 1))
    log = push({} if step == "the token" else WITH_TOKEN, output_dir="my run", hub_model_id="team/x")
    program, *words = shlex.split(log.rpartition("to upload it, run: ")[2].splitlines()[0])
    assert program == "ringtune"
    subprocess.run(
        [RINGTUNE, *words], env=hub.environment(tmp_path / "hf", **WITH_TOKEN), cwd=tmp_path, check=True
    )
    name = "adapter_model.safetensors"
    assert hub.files("team/x")[name] == (tmp_path / "my run" / name).read_bytes()


def test_a_passing_failure_is_tried_again(hub, push):
    for step in ("batch", "put", "commit"):
        hub.spoilt[step].append(Answer(503))
    assert "Uploaded" in push()
    assert "adapter_model.safetensors" in hub.files("me/mine")


def test_upload_refuses_a_folder_without_a_result(hub, tmp_path):
    assert "holds no adapter" in the_error(hub.run(tmp_path, "upload", WITH_TOKEN, output_dir=tmp_path))
    assert hub.calls == []
