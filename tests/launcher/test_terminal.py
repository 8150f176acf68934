"""What a person sees, on a terminal and in a log."""

import contextlib
import os
import pty
import re
import shlex
import subprocess
import termios

import pytest

from tests.support.program import MPI_ENVIRONMENT, RINGTUNE, command_line, execute, train
from tests.support.tiny import write_rows

COLUMNS = 60
ERASE = "\r\x1b[K"
COMMANDS = [
    "train",
    "plan",
    "eval",
    "predict",
    "chat",
    "merge",
    "compare",
    "preview",
    "download",
    "upload",
    "submit",
    "doctor",
]


def on_terminal(words, **variables):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, COLUMNS))
    environment = {**os.environ, **MPI_ENVIRONMENT, "TERM": "xterm", "NO_COLOR": "", **variables}
    shown = b""
    with subprocess.Popen(
        words, env=environment, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # the other end has closed
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode().replace("\r\n", "\n")


@pytest.fixture
def job(tiny, tmp_path):
    """It earns a warning, as it evaluates on its training rows."""
    return {**tiny.options, "eval_file": tiny.data, "max_steps": 4, "output_dir": tmp_path / "out"}


@pytest.mark.parametrize("nproc", [1, 2])
def test_a_terminal_gets_bars_that_fit_and_leave_nothing_behind(nproc, job, tmp_path):
    shown = on_terminal(command_line("train", **job, nproc=nproc), RINGTUNE_CACHE=str(tmp_path))
    *erased, _ = (piece.rpartition("\n")[2] for piece in shown.split(ERASE))
    for start in ("Tokenising [", "Loading [", "Evaluating [", f"[{10 * '#'}{10 * ' '}] step 2/4"):
        assert any(line.startswith(start) for line in erased), start
    assert max(map(len, erased)) < COLUMNS

    lines = [line.rpartition(ERASE)[2] for line in shown.split("\n")]
    assert not any(re.search(r"\[[# ]{20}\]", line) for line in lines)
    titles = [line.partition(":")[0] for line in lines]
    assert {"Data", "Model", "Method", "Ranks", "Steps", "Plan"} <= set(titles)
    assert titles[-4:] == ["Result", "Report", "Next", ""]
    assert "\x1b[1;33mwarning: \x1b[0m" in shown


def test_no_color_keeps_the_bars(job):
    shown = on_terminal(command_line("train", **job), NO_COLOR="1")
    assert "warning: " in shown
    assert ERASE in shown
    assert "\x1b" not in shown.replace(ERASE, "")


def test_a_log_and_a_dumb_terminal_get_plain_lines(job):
    log = train(**job, nproc=2).log
    for text in (log, on_terminal(command_line("train", **job, overwrite_output_dir=True), TERM="dumb")):
        assert "step 4/4" in text
        assert not re.search(r"[\x00-\x09\x0b-\x1f]|###", text)


def test_control_codes_in_labels_and_paths_stay_text(tiny, tmp_path):
    code = "\x1b]0;title\x07"
    rows = [{"text": "a b", "label": f"{code}{index % 2}"} for index in range(4)]
    job = {"model_name_or_path": tiny.model, "train_file": write_rows(tmp_path / f"{code}.jsonl", rows)}
    job["labels"] = [f"{code}0", f"{code}1"]  # or the semicolon would part two labels
    for command in ("train", "preview"):
        shown = on_terminal(command_line(command, **job, output_dir=tmp_path / code, max_steps=1))
        assert "\\x1b]0;title\\x07" in shown
        assert not re.search("\x1b]|\x07", shown)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_grouped_and_explains_its_example(command):
    assert f"\n  {command} " in execute([RINGTUNE, "--help"]).stdout
    brief, text = (execute([RINGTUNE, command, flag]).stdout for flag in ("--help", "--help=all"))
    assert len(brief.splitlines()) <= 40
    assert set() < set(re.findall(r"\n  --\w+ ", brief)) < set(re.findall(r"\n  --\w+ ", text))
    example = shlex.split(re.search(r"^Example: (.*)$", text, re.MULTILINE)[1])
    assert example[:2] == ["ringtune", command]
    for flag in (word for word in example if word.startswith("--")):
        assert f"\n  {flag} " in text
    assert len(re.findall(r"\n\n[A-Z].*:\n  --", text)) >= 2
    assert ("--learning_rate " in text) == (command in ("train", "plan", "submit"))
    assert ("--partition " in text) == (command == "submit")
