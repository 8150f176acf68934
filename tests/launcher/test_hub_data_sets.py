"""Data sets on the Hub, their slices and mixtures, against the rows that the datasets library loads."""

import json
import subprocess
import sys

import datasets
import pyarrow
import pyarrow.parquet
import pytest

from tests.support.mock_hub import Answer
from tests.support.mock_hub_api import TOKEN, MockHubApi
from tests.support.program import read_result, the_error
from tests.support.tiny import make_tokenizer

CARD = """---
configs:
- config_name: en
  default: true
  data_files:
  - {split: train, path: "en/part-*"}
  - {split: held_out, path: [en/rest.parquet]}
- config_name: de
  data_files: "de/**"
---
"""
REPOSITORIES = {
    "o/shards": "data/train-00000-of-00002.parquet data/train-00001-of-00002.parquet "
    "data/test-00000-of-00001.parquet data/train_sft-00000-of-00001.parquet notes/train.csv",
    "o/card": "en/part-1.parquet en/part-2.parquet en/rest.parquet de/a/1.parquet de/2.parquet",
    "o/folders": "training/b.jsonl training/a.jsonl dev/a.jsonl train.jsonl",
    "o/names": "my_train_1.csv my_train_2.csv my-eval.csv restrained.csv",
    "o/plain": "b.jsonl a/c.jsonl .hidden/d.jsonl e.txt",
}
ROWS_IN_A_FILE = 10
LOADS = [
    ("o/shards", None, "train"),
    ("o/shards", "default", "train_sft"),
    ("o/shards", None, "train[3:-4]+test[:25%]"),
    ("o/shards", None, "train[-15%:]"),
    ("o/card", None, "train"),
    ("o/card", "en", "held_out"),
    ("o/card", "de", "train"),
    ("o/folders", None, "train"),
    ("o/folders", None, "validation"),
    ("o/names", None, "train"),
    ("o/names", None, "test"),
    ("o/plain", None, "train"),
]


def texts_of(file):
    return [f"{file} {row}" for row in range(ROWS_IN_A_FILE)]


def write_repository(folder, files, card=None):
    for file in files.split():
        path, texts = folder / file, texts_of(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.table({"text": texts, "prompt": texts}), path)
        elif path.suffix == ".jsonl":
            path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        else:
            path.write_text("\n".join(["text", *texts]))
    if card:
        (folder / "README.md").write_text(card)
    return folder


@pytest.fixture
def hub(tmp_path):
    with MockHubApi() as hub:
        for name, files in REPOSITORIES.items():
            folder = write_repository(tmp_path / "served" / name, files, CARD if name == "o/card" else None)
            hub.serve(f"datasets/{name}", folder)
        yield hub


@pytest.fixture
def ringtune(hub, tiny, tmp_path):
    def run(command, recipe, **more):
        recipe = {"model_name_or_path": tiny.model, "defaults": "trl", "text_column": "text", **recipe}
        (tmp_path / "recipe.json").write_text(json.dumps(recipe, default=str))
        return hub.run(tmp_path, command, config="recipe.json", **more)

    return run


@pytest.fixture
def rows_of(ringtune):
    tokenizer = make_tokenizer()

    def rows(recipe, **more):
        process = ringtune("preview", recipe, json=True, **more)
        assert process.returncode == 0, process.stderr
        return [tokenizer.decode(json.loads(line)["input_ids"]) for line in process.stdout.splitlines()]

    return rows


def test_the_rows_are_those_of_the_datasets_library(hub, rows_of, tmp_path):
    program = (
        "import datasets, json, sys\n"
        "print(json.dumps([list(datasets.load_dataset(name, config, split=split)['text'])"
        " for name, config, split in json.loads(sys.argv[1])]))"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", program, json.dumps(LOADS)],
        env=hub.environment(tmp_path / "theirs"),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert loaded.returncode == 0, loaded.stderr
    for (name, config, split), expected in zip(LOADS, json.loads(loaded.stdout), strict=True):
        recipe = {"dataset_name": name, "dataset_config": config, "dataset_train_split": split}
        assert rows_of(recipe) == expected, recipe
        # A clone of the repository is the same data set.
        if name == "o/card":
            assert rows_of(recipe | {"dataset_name": tmp_path / "served" / name}) == expected


def test_save_to_disk_folders(rows_of, tmp_path):
    rows = datasets.Dataset.from_dict({"text": texts_of("saved")})
    rows.save_to_disk(tmp_path / "one", num_shards=3)
    datasets.DatasetDict({"train": rows, "other": rows.select([4, 2])}).save_to_disk(tmp_path / "two")
    assert rows_of({"dataset_name": "one"}) == rows_of({"train_file": "one"}) == texts_of("saved")
    assert rows_of({"dataset_name": "two", "dataset_train_split": "other"}) == ["saved 4", "saved 2"]


def test_mixtures_take_their_shares(rows_of):
    names, plain = rows_of({"dataset_name": "o/names"}), rows_of({"dataset_name": "o/plain"})
    assert rows_of({"dataset_mixer": {"o/names": 0.25, "o/plain": 1}}) == names[:5] + plain
    # The first part can fill its three quarters of a mixture of 26.7 rows.
    parts = [{"path": "o/names", "fraction": 0.75}, {"path": "o/plain", "fraction": 0.25}]
    assert rows_of({"datasets": parts}) == names + plain[:7]

    def drawn(seed):
        return rows_of({"dataset_mixture": {"datasets": [{"id": "o/names", "weight": 0.5}], "seed": seed}})

    assert len(set(drawn(1)) & set(names)) == len(drawn(1)) == 10
    assert names[:10] != drawn(1) != drawn(2)
    assert rows_of({"dataset_name": "o/names", "max_train_samples": 3}) == names[:3]


def test_a_mixture_keeps_only_its_columns(ringtune, rows_of):
    def mixture(*columns):
        return {"text_column": None, "datasets": [{"path": "o/card", "columns": columns}]}

    assert rows_of(mixture("text")) == rows_of({"dataset_name": "o/card"})
    assert "answer" in the_error(ringtune("preview", mixture("text", "answer")))


def test_a_run_is_pinned_and_fetches_each_file_once(hub, ringtune, tmp_path):
    recipe = {"dataset_name": "o/shards", "eval_strategy": "epoch", "max_eval_samples": 4, "max_steps": 2}
    recipe |= {"save_steps": 1, "logging_steps": 1, "output_dir": "out"}
    first = ringtune("train", recipe, ranks=2)
    assert first.returncode == 0, first.stderr
    whole = read_result(tmp_path / "out")
    assert "4 for evaluation" in first.stderr or "4 rows" in first.stderr
    fetched = [request.file for request in hub.requests if request.method == "GET" and not request.redirected]
    assert sorted(fetched) == sorted(REPOSITORIES["o/shards"].split()[:3])

    hub.serve("datasets/o/shards", tmp_path / "served/o/plain")
    again = ringtune("train", recipe, ranks=2, output_dir="again", resume_from_checkpoint="out/checkpoint-1")
    assert again.returncode == 0, again.stderr
    assert read_result(tmp_path / "again").metrics[-1]["loss"] == whole.metrics[-1]["loss"]


def test_each_revision_of_one_data_set_keeps_its_commit(hub, ringtune, tmp_path):
    hub.serve("datasets/o/plain", write_repository(tmp_path / "second", "other.jsonl"), revision="v2")
    recipe = {"datasets": [{"path": "o/plain"}, {"path": "o/plain", "revision": "v2"}], "max_steps": 2}
    first = ringtune("train", recipe, output_dir="out", save_steps=1)
    assert first.returncode == 0, first.stderr

    hub.serve("datasets/o/plain", write_repository(tmp_path / "third", "later.jsonl"), revision="v2")
    again = ringtune("train", recipe, output_dir="again", resume_from_checkpoint="out/checkpoint-1")
    assert again.returncode == 0, again.stderr
    whole, resumed = (read_result(tmp_path / name).summary["options"] for name in ("out", "again"))
    assert resumed["data_mixture"] == whole["data_mixture"]


def test_download_serves_an_offline_node(hub, ringtune, rows_of):
    recipe, offline = {"dataset_name": "o/card"}, {"variables": {"HF_HUB_OFFLINE": 1}}
    assert "ringtune download" in the_error(ringtune("preview", recipe, **offline))
    assert ringtune("download", recipe).returncode == 0
    requests = hub.count() + len(hub.calls)
    assert len(rows_of(recipe, **offline)) == 2 * ROWS_IN_A_FILE
    assert hub.count() + len(hub.calls) == requests


def test_submit_fetches_and_pins(hub, ringtune, tmp_path):
    commit = hub.serve("datasets/o/new", tmp_path / "served/o/plain")
    script = ringtune("submit", {"dataset_name": "o/new", "output_dir": "out"}, dry_run=True)
    assert commit in script.stdout, script.stderr


def test_tokens_revisions_and_rate_limits(hub, ringtune, rows_of, tmp_path):
    hub.serve("datasets/o/gated", tmp_path / "served/o/plain", revision="v2", token=TOKEN, gated=True)
    recipe = {"dataset_name": "o/gated", "dataset_revision": "v2"}
    assert "datasets/o/gated" in the_error(ringtune("preview", recipe))
    hub.spoilt["tree"].append(Answer(429, {"Retry-After": 0}))
    assert rows_of(recipe, variables={"HF_TOKEN": TOKEN}) == rows_of({"dataset_name": "o/plain"})


def test_a_data_set_with_a_script_is_read_from_the_hubs_copy(hub, rows_of, tmp_path):
    hub.serve("datasets/o/old", write_repository(tmp_path / "script", "old.py"))
    copy = write_repository(tmp_path / "copy", "plain_text/train/0000.parquet plain_text/test/0000.parquet")
    hub.serve("datasets/o/old", copy, revision="refs/convert/parquet")
    assert rows_of({"dataset_name": "o/old"}) == texts_of("plain_text/train/0000.parquet")


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ({"dataset_name": "o/absent"}, "no such data set"),
        ({"dataset_name": "o/card", "dataset_config": "fr"}, "one of: en, de"),
        ({"dataset_name": "o/card", "dataset_train_split": "all"}, "held_out, train"),
        ({"dataset_name": "o/card", "dataset_train_split": "train[10]"}, "train[:1000]"),
        ({"dataset_name": "o/card", "dataset_revision": "v9"}, "v9"),
        ({"dataset_name": "o/card", "eval_strategy": "epoch"}, "Set eval_file or eval_split"),
    ],
)
def test_what_is_not_there_is_named(recipe, words, ringtune):
    assert words in the_error(ringtune("preview", recipe))


def test_a_template_and_a_tokenizer_from_other_repositories(hub, ringtune, own_tiny, tmp_path):
    (own_tiny.model / "chat_template.jinja").write_text(
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    hub.serve("o/chat", own_tiny.model)
    job = {"train_file": own_tiny.data, "text_column": None, "as_chat": True}
    for key in ("chat_template_path", "tokenizer_name_or_path"):
        process = ringtune("preview", job | {key: "o/chat"})
        assert "[assistant]" in process.stdout, process.stderr
    assert hub.count("model.safetensors") == 0
