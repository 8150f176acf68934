"""Windows of plain text, against the tokenizers library on the whole text; and splits that share no text."""

import gzip
import random

import pytest
from tokenizers import Tokenizer

from tests.support.paths import REAL_INPUTS, needs_real_inputs


def words(count, seed=0):
    choices = ["one", " two", " three", " sky", "  ", ".\n", "\n\n", " é日😀", " 1234", "</s>"]
    return "".join(random.Random(seed).choices(choices, k=count)) + "."


def save(workbench, text, name="data.txt", encoding="utf-8"):
    workbench.save(text.encode(encoding), name)


def joined(rows):
    return [token for row in rows for token in row]


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
@pytest.mark.parametrize("removed", ["", "\n", "\n "], ids=["lines", "one_line", "no_spaces"])
def test_windows_hold_the_tokens_of_the_whole_text(workbench, kind, removed):
    workbench.use_tokenizer(kind)
    text = words(50_000).translate(dict.fromkeys(map(ord, removed)))
    encoding = "utf-16" if kind == "byte_level" else "utf-8"
    save(workbench, text.replace("\n", "\r\n"), encoding=encoding)
    data = workbench.prepare("--truncation", "error", "--encoding", encoding)
    assert joined(data.ids) == workbench.encode(text.removesuffix("\n") + "\n</s>")
    assert {len(row) for row in data.ids[:-1]} == {1024}
    assert all(trained == [0] + [1] * (len(trained) - 1) for trained in data.trained)
    assert data.warnings == []


@pytest.mark.parametrize("stride", [1, 3, 7, 8])
@pytest.mark.parametrize("count", [1, 6, 7, 8, 15, 20])
def test_a_stride_repeats_context_but_no_target(workbench, stride, count):
    text = "".join(map(chr, range(ord("A"), ord("A") + count)))
    save(workbench, text)
    whole = workbench.encode(text.removesuffix("\n") + "\n</s>")
    data = workbench.prepare("--max_length", 8, "--text_stride", stride)
    starts = [whole.index(row[0]) for row in data.ids]
    assert data.ids == [whole[start : start + 8] for start in starts]
    assert starts[:-1] == [stride * index for index in range(len(starts) - 1)]
    targets = [token for token, on in zip(joined(data.ids), joined(data.trained), strict=True) if on]
    without_context = {start for start in starts if start == 0 or (stride == 8 and start % 8 == 0)}
    assert targets == [token for at, token in enumerate(whole) if at not in without_context]
    assert targets[-1] == whole[-1]


def test_a_stride_may_not_skip_text(workbench):
    save(workbench, "one")
    assert "would skip the text" in workbench.refusal("--max_length", 8, "--text_stride", 9)


def test_each_file_of_a_folder_is_a_text_of_its_own(workbench):
    folder = workbench.folder / "books"
    folder.mkdir()
    texts = {"a.txt": "[Illustration]\n\tone\n\ntwo", "b.md": "one\ttwo\n", "c.txt": " \n", "d.txt": "{one"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    data = workbench.prepare(files=[folder])
    assert data.ids == [
        workbench.encode(text.removesuffix("\n") + "\n</s>") for text in texts.values() if text.strip()
    ]
    assert "plain text, 7 lines" in data.description


@pytest.mark.parametrize("table", ["text,label\none,a\n", "Title\ntext\tlabel\none\ta\n"])
def test_a_table_named_txt_is_not_taken_for_prose(workbench, table):
    save(workbench, table)
    assert workbench.prepare().names == ["a"]


def test_plain_text_for_other_purposes(workbench):
    save(workbench, "one two\n\nthree\n")
    assert "is plain text, which has no labels" in workbench.refusal("--task", "classification")
    data = workbench.prepare("--task", "classification", purpose="predict")
    assert data.ids == [workbench.encode("one two"), workbench.encode("three")]


def test_a_fault_in_a_long_line_names_that_line(workbench):
    workbench.save(gzip.compress(("a\n" + "é " * 100_000).encode() + b"\xff"), "data.txt.gz")
    assert "data.txt.gz:2: " in workbench.refusal()


@pytest.mark.parametrize("stride", [2, 5, 8])
def test_held_out_windows_share_no_text_with_training(workbench, stride):
    # Each token occurs once, so a shared token is shared text.
    tokens = [f"<{number}>" for number in range(600)]
    workbench.tokenizer.add_tokens(tokens)
    workbench.save_tokenizer()
    files = [workbench.folder / f"{name}.txt" for name in "abc"]
    for file, part in zip(files, [tokens[:400], tokens[400:], tokens[:400]], strict=True):
        file.write_text("".join(part))
    for seed in range(3):
        options = ["--max_length", 8, "--text_stride", stride, "--eval_split", 0.2, "--seed", seed]
        data = workbench.prepare(*options, files=files)
        train, held_out = (
            set(joined(data.ids[row] for row in rows)) for rows in (data.trained_on, data.held_out)
        )
        assert train & held_out <= set(workbench.encode("\n</s>"))
        assert 90 < len(held_out) < 150
        assert len(train | held_out) > 602 - 2 * stride
        assert data.left_out == len(data.ids) - len(data.trained_on) - len(data.held_out)


def test_copies_of_a_row_stay_together(workbench):
    workbench.write(*({"text": "one " * (row % 20 + 1)} for row in range(100)))
    data = workbench.prepare("--eval_split", 0.25)
    assert len(data.held_out) == 25
    assert not {row % 20 for row in data.held_out} & {row % 20 for row in data.trained_on}
    workbench.write(*[{"text": "one"}] * 5)
    assert "repeat one another's text" in workbench.refusal("--eval_split", 0.25)

    rows = [("one", "a"), ("one", "b"), ("two", "a"), ("three", "a")]
    workbench.write(*({"text": text, "label": label} for text, label in rows))
    assert workbench.prepare("--eval_split", 0.9).trained_on[:2] == [0, 1]


def test_rows_of_both_files_are_counted(workbench):
    train = workbench.folder / "train.jsonl"
    workbench.write(*({"text": text} for text in ["one", "one", "two", "six"]), path=train)
    workbench.write(*({"text": text} for text in ["one", "two", "two", "one two"]))
    assert workbench.prepare("--train_file", train, purpose="eval").shared_rows == 3


@needs_real_inputs
@pytest.mark.parametrize("model", ["phi-2", "mistral-7b-v0.1", "tinyllama-1.1b-chat", "smollm2-135m"])
def test_alice(workbench, model):
    workbench.model = REAL_INPUTS / "models" / model
    path = REAL_INPUTS / "data" / "text_alice.txt"
    data = workbench.prepare(files=[path])
    reference = Tokenizer.from_file(str(workbench.model / "tokenizer.json"))
    assert joined(data.ids) == [*reference.encode(path.read_text("utf-8-sig")).ids, data.eos_id]
    assert "plain text, 3339 lines" in data.description
    assert data.warnings == []
