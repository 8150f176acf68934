"""`ringtune chat` and `predict --prompt` answer as predict does a file."""

import os
import select
import subprocess

import pytest

from tests.support.program import answers, command_line, run, the_error, train
from tests.support.running import PATIENCE
from tests.support.tiny import make_tiny, write_rows

TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)


def chat_of(*texts):
    roles = ["system", *["user", "assistant"] * len(texts)]
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]}


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    tiny = make_tiny(folder, {"tie_word_embeddings": False})
    write_rows(tiny.data, [chat_of("a", "ring", "tune 😀", "step", "rank"), chat_of("a", "step", "node")])
    train(folder / "out", **tiny.options, chat_template=TEMPLATE, max_steps=80, learning_rate=1e-2)
    return folder / "out"


def talk(text, env=None, **options):
    process = subprocess.run(
        command_line("chat", **options),
        input=text,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process


def test_it_remembers_until_it_is_cleared_and_stores_nothing(adapter, tmp_path):
    text = "ring\nstep\n\n/clear\nstep\r\n/exit\nring\n"
    assert talk(text, {"RINGTUNE_CACHE": str(tmp_path)}, adapter=adapter).stdout == "tune 😀\nrank\nnode\n"
    cached = sorted(tmp_path.rglob("*"))
    talk("another line\n", {"RINGTUNE_CACHE": str(tmp_path)}, adapter=adapter, max_new_tokens=2)
    assert sorted(tmp_path.rglob("*")) == cached


@pytest.mark.parametrize("words", [200, 14_000_000], ids=["for the model", "for a row"])
def test_a_line_that_is_too_long_is_left_out(words, adapter):
    process = talk("tune " * words + "\nstep\n", adapter=adapter)
    assert (process.stdout, process.stderr.count("That line is left out")) == ("node\n", 1)
    assert "/proc/" not in process.stderr


def test_it_answers_before_the_input_ends(adapter):
    words = command_line("chat", adapter=adapter, stall_timeout=1)
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"step\n")
        assert process.stdout.readline() == b"node\n"
        assert select.select([process.stdout], [], [], 2.5)[0] == [], "a person may think for a while"
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"system_prompt": "the loss"}], ids=str)
def test_a_prompt_is_answered_as_a_row_is(options, adapter, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [chat_of(options.get("system_prompt", "a"), "ring")])
    job = {"adapter": adapter, "max_new_tokens": 12, **options}
    (expected,) = answers("predict", **job, predict_file=rows)
    assert run("predict", **job, prompt="ring").stdout == expected["text"] + "\n"


@pytest.mark.parametrize("task", ["seq2seq", "classification"])
def test_other_models(task, tmp_path):
    tiny = make_tiny(tmp_path, family="bart", task=task)
    job = {"model_name_or_path": tiny.model, "adapter": tiny.adapter, "max_new_tokens": 4}
    expected = answers("predict", **job, predict_file=write_rows(tmp_path / "rows.jsonl", [{"text": "ring"}]))
    assert answers("predict", **job, prompt="ring", json=True) == expected
    if task == "seq2seq":
        assert talk("ring\nring\n", **job).stdout == (expected[0]["text"] + "\n") * 2
    else:
        assert "predict --prompt" in the_error(run("chat", **job))


def test_the_log_names_no_file_for_a_prompt(adapter):
    for process in (talk("ring\n", adapter=adapter), run("predict", adapter=adapter, prompt="ring")):
        assert process.returncode == 0, process.stderr
        assert "/proc/" not in process.stderr


def test_warnings_and_errors_call_it_the_prompt(adapter):
    job = {"adapter": adapter, "prompt": "tune " * 20, "max_length": 8, "max_new_tokens": 2}
    assert "the prompt: cut to the last 8 tokens" in run("predict", **job, truncation="keep_end").stderr
    assert the_error(run("predict", **job, truncation="error")).startswith("the prompt: ")


def test_one_prompt_takes_one_process(adapter):
    assert "one process" in the_error(run("predict", adapter=adapter, prompt="ring", ranks=2))
