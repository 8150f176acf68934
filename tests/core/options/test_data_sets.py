"""dataset_name and the mixtures: how they are read, and which local files they name."""

import json

import pytest

from tests.core.options.probing import parse, refusal


def lay_out(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("files", "recipe", "train", "evaluate"),
    [
        ("a.jsonl", {"dataset_name": "a.jsonl"}, "a.jsonl", ""),
        ("", {"dataset_name": "rows/*"}, "rows/*", ""),
        ("d/part-0.csv d/part-1.csv d/README.md", {}, "d", ""),
        ("d/data/part-0.csv d/README.md", {}, "d/data", ""),
        ("d/data/old.csv d/rows.csv", {}, "d", ""),
        ("d/train.csv d/test.csv d/validation.csv", {}, "d/train.csv", "d/test.csv"),
        ("d/train.csv d/test.csv", {"eval_strategy": "no"}, "d/train.csv", ""),
        ("d/train.csv d/test.csv", {"eval_file": "e.csv"}, "d/train.csv", "e.csv"),
        ("d/train.csv d/test.csv", {"eval_split": 0.1}, "d/train.csv", ""),
        ("d/news_train.csv d/news_test.csv", {}, "d/news_train.csv", "d/news_test.csv"),
        ("d/Train/a.csv d/dev/a.csv", {"dataset_test_split": "dev"}, "d/Train", "d/dev"),
        ("d/en/train.csv d/de/train.csv", {"dataset_config": "de"}, "d/de/train.csv", ""),
        (
            "d/data/train_sft-0-of-2-9f.parquet d/data/train_sft-1-of-2-c3.parquet d/data/train.parquet",
            {"dataset_train_split": "train_sft", "dataset_config": "default"},
            "d/data/train_sft-0-of-2-9f.parquet d/data/train_sft-1-of-2-c3.parquet",
            "",
        ),
    ],
)
def test_finds_the_splits_of_a_local_data_set(tmp_path, files, recipe, train, evaluate):
    lay_out(tmp_path, files)
    options = parse(tmp_path, {"dataset_name": "d"} | recipe)
    assert (options["train_file"], options["eval_file"]) == (train.split(), evaluate.split())


@pytest.mark.parametrize(
    ("files", "recipe", "message"),
    [
        ("d/train.csv d/train.jsonl", {}, "both d/train.csv and d/train.jsonl"),
        ("d/train.csv d/train.old.csv", {}, "could be the split"),
        ("d/a_train.csv d/b_train.csv", {}, "could be the split"),
        ("d/rows.csv d/test.csv", {}, 'named after the split "train"'),
        ("d/train.csv", {"dataset_name": None, "dataset_mixer": {"d": 2}}, "A share is at most 1"),
        ("d/train.csv", {"eval_strategy": "epoch"}, "Set eval_file or eval_split"),
        ("d/train.csv", {"do_eval": True}, "Set eval_file or eval_split"),
        ("d/train.csv", {"dataset_test_split": "dev"}, 'the split "dev"'),
        ("d/train.csv", {"dataset_config": "de"}, 'no subfolder "de"'),
        ("d/train.csv", {"train_file": "a.csv"}, "contradicts"),
        ("", {"dataset_name": "rows/train.jsonl"}, "rows/train.jsonl does not exist"),
        ("", {"dataset_name": "rows/train.pq"}, "rows/train.pq does not exist"),
        ("", {"dataset_name": "rows/train.tab"}, "rows/train.tab does not exist"),
        ("", {"dataset_name": "./rows"}, "./rows does not exist"),
        ("", {"dataset_name": "~/no-such-rows"}, ": /"),
        ("", {"dataset_name": ["a", "b"]}, "must be one name"),
        ("", {"dataset_name": None, "datasets": ["a"]}, "must be a list of entries"),
        ("", {"dataset_name": None, "datasets": [{"pth": "a"}]}, "run.yaml:5: datasets.pth is unknown"),
        ("", {"dataset_name": None, "dataset_mixer": {"a": "1); evil("}}, "must be a number"),
    ],
)
def test_does_not_guess(tmp_path, files, recipe, message):
    lay_out(tmp_path, files)
    assert message in refusal(tmp_path, {"dataset_name": "d"} | recipe)


def test_joins_whole_local_data_sets(tmp_path):
    lay_out(tmp_path, "a-1.csv d/train.csv d/test.csv")
    listed = {"datasets": [{"path": "csv", "data_files": "a-1.csv"}, {"path": "d"}], "test_split_size": 0.1}
    options = parse(tmp_path, listed)
    assert (options["train_file"], options["eval_split"]) == (["a-1.csv", "d/train.csv"], 0.1)
    options = parse(tmp_path, {"dataset_mixer": {"a-1.csv": 1.0, "d": 1}})
    assert (options["train_file"], options["eval_file"]) == (["a-1.csv", "d/train.csv"], ["d/test.csv"])


def test_a_flag_replaces_the_data_of_the_file(tmp_path):
    lay_out(tmp_path, "a.csv")
    assert parse(tmp_path, {"train_file": "b.csv"}, "--dataset_name", "a.csv")["train_file"] == ["a.csv"]
    assert parse(tmp_path, {"dataset_name": "org/rows"}, "--train_file", "a.csv")["train_file"] == ["a.csv"]


def test_json_in_a_flag_may_escape_an_emoji_as_python_does(tmp_path):
    mixture = parse(tmp_path, {}, "--dataset_mixer", r'{"a\ud83d\ude00": 1}')["data_mixture"]
    assert json.loads(mixture)["parts"][0]["name"] == "a😀"
