"""dataset_name and the mixtures: local files are found, and the rest is refused with its export command."""

import ast
import shlex
import subprocess

import pytest

from tests.core.options.probing import parse, refusal


def lay_out(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def export_advice(message):
    """The Python program as a shell would pass it on, and the flags that use its output."""
    *_, command, then = message.splitlines()
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], text=True)
    python, flag, program, _ = words.split("\0")
    assert (python, flag) == ("python", "-c")
    ast.parse(program)
    return program, then.removeprefix("  Then add: ").split()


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
        ("d/train.csv", {"dataset_train_split": "train[:10%]"}, 'the split "train[:10%]"'),
        ("d/train.csv", {"eval_strategy": "epoch"}, "Set eval_file or eval_split"),
        ("d/train.csv", {"dataset_test_split": "dev"}, 'the split "dev"'),
        ("d/train.csv", {"dataset_config": "de"}, 'no subfolder "de"'),
        ("d/train.csv", {"train_file": "a.csv"}, "contradicts"),
        ("d/dataset_dict.json d/train/state.json", {}, 'load_from_disk("d")["train"]'),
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
    assert "takes shares" in refusal(tmp_path, {"dataset_mixer": {"d": 0.5}})


def test_a_flag_replaces_the_data_of_the_file(tmp_path):
    lay_out(tmp_path, "a.csv")
    assert parse(tmp_path, {"train_file": "b.csv"}, "--dataset_name", "a.csv")["train_file"] == ["a.csv"]
    assert parse(tmp_path, {"dataset_name": "org/rows"}, "--train_file", "a.csv")["train_file"] == ["a.csv"]


@pytest.mark.parametrize(
    ("recipe", "pieces"),
    [
        (
            {"dataset_name": "org/rows", "dataset_config": "en", "eval_strategy": "epoch"},
            ['("org/rows", "en", split="train")', '("org/rows", "en", split="test").to_json('],
        ),
        (
            {"dataset_mixer": {"org/a-b": 0.5}, "dataset_splits": ["train_sft", "test_sft"], "do_eval": True},
            ['("org/a-b", split="train_sft"), 0.5)', '("org/a-b", split="test_sft").to_json('],
        ),
        (
            {
                "dataset_mixture": {
                    "datasets": [{"id": "a", "columns": ["x"]}],
                    "test_split_size": 100,
                    "seed": 3,
                }
            },
            ['.select_columns(["x"])', "train_test_split(100, seed=3)"],
        ),
        (
            {"datasets": [{"path": "a", "fraction": 3}, {"path": "b", "name": "en", "fraction": 1}]},
            ['("a", split="train"), 3)', '("b", "en", split="train"), 1)', "round(n * w)"],
        ),
    ],
)
def test_a_hub_data_set_is_refused_with_its_export(tmp_path, recipe, pieces):
    program, flags = export_advice(refusal(tmp_path, recipe))
    for piece in pieces:
        assert piece in program
    options = parse(tmp_path, recipe, *flags)
    written = options["train_file"] + options["eval_file"]
    assert len(written) == program.count(".to_json(")
    assert all(f'.to_json("{name}")' in program for name in written)


@pytest.mark.parametrize("text", ["it's", '"); print("', "$(date) `date` ; !", "back\\", "two\nlines", "é😀"])
def test_the_export_command_quotes_what_the_recipe_says(tmp_path, text):
    keys = ("dataset_name", "dataset_config", "dataset_train_split")
    program, flags = export_advice(refusal(tmp_path, "", *(f"--{key}={text}" for key in keys)))
    constants = [node.value for node in ast.walk(ast.parse(program)) if isinstance(node, ast.Constant)]
    assert sorted(constants) == sorted([text, text, text, flags[1]])
    assert shlex.quote(flags[1]) == flags[1]


def test_json_in_a_flag_may_escape_an_emoji_as_python_does(tmp_path):
    assert 'names "a😀"' in refusal(tmp_path, {}, "--dataset_mixer", r'{"a\ud83d\ude00": 1}')
