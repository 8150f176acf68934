"""The token cache: reused when nothing changed, and never trusted when something did."""

import fcntl
import os
import time
from pathlib import Path

import pytest


@pytest.fixture
def cached(workbench):
    """The result of a first run, and the file that it left."""
    workbench.write(
        {"prompt": "one", "completion": " two three four five"}, {"prompt": "six", "completion": ""}
    )
    data = workbench.prepare()
    assert data.warnings
    (path,) = workbench.cache.glob("*.tokens")
    return data, path


def test_a_second_run_reuses_the_file_and_says_the_same(workbench, cached):
    data, path = cached
    inode = path.stat().st_ino
    assert workbench.prepare("--seed", 1, threads=1) == data

    moved = workbench.prepare(files=[workbench.data.rename(workbench.folder / "moved.jsonl")])
    assert moved.fingerprint == data.fingerprint
    assert moved.description == data.description.replace("data.jsonl", "moved.jsonl")
    assert moved.warnings == [warning.replace("data.jsonl", "moved.jsonl") for warning in data.warnings]
    assert path.stat().st_ino == inode


def test_content_counts_and_not_size_or_date(workbench, cached):
    before = workbench.data.stat()
    workbench.data.write_text(workbench.data.read_text().replace("six", "two"))
    os.utime(workbench.data, ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = workbench.prepare()
    assert changed.ids[1] == workbench.encode("two</s>")
    workbench.use_tokenizer("sentencepiece")
    assert len({cached[0].fingerprint, changed.fingerprint, workbench.prepare().fingerprint}) == 3


def test_one_file_keeps_each_roles_limit_of_rows(workbench):
    workbench.write(*({"text": text} for text in ["one two", "two three", "three four"]))
    limit = ["--max_train_samples", 1]
    assert len(workbench.prepare(*limit).ids) == 1
    assert len(workbench.prepare(*limit, purpose="eval").ids) == 3


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-8], lambda old: old[:16] + bytes([old[16] ^ 1]) + old[17:]]
)
def test_a_damaged_file_is_rebuilt(workbench, cached, damage):
    data, path = cached
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    abandoned = path.with_name(path.name + ".0123abcd.partial")
    abandoned.touch()
    assert workbench.prepare() == data
    assert path.read_bytes() == sound
    assert not abandoned.exists()


def test_waiting_processes_use_the_file_that_the_first_one_built(workbench, cached):
    data, path = cached
    built = path.rename(workbench.folder / "aside")
    inode = built.stat().st_ino
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        processes = [workbench.start() for _ in range(3)]
        deadline = time.monotonic() + 60
        while not all(holds_open(process, lock.name) for process in processes):
            assert time.monotonic() < deadline
            assert all(process.poll() is None for process in processes)
            time.sleep(0.01)
        built.rename(path)
    for found in map(workbench.finish, processes):
        assert vars(found) | {"errors": ""} == vars(data)
    assert path.stat().st_ino == inode


def holds_open(process, name):
    try:
        return any(link.samefile(name) for link in Path(f"/proc/{process.pid}/fd").iterdir())
    except FileNotFoundError:
        return False


def test_any_number_of_threads_and_processes_gives_the_same_rows(workbench):
    texts = [f"one two {number} " * (number % 40 + 1) for number in range(1500)]
    workbench.write(*({"text": text} for text in texts))
    expected = [row.ids for row in workbench.tokenizer.encode_batch([text + "</s>" for text in texts])]
    processes = [workbench.start(threads=threads) for threads in (3, 4, 5)]
    assert [workbench.finish(process).ids for process in processes] == [expected] * 3
    assert sorted(path.suffix for path in workbench.cache.iterdir()) == [".lock", ".tokens"]


def test_an_unwritable_cache_falls_back_to_a_temporary_file(workbench, cached):
    temporary = workbench.folder / "temporary"
    temporary.mkdir()
    workbench.environment |= {
        "RINGTUNE_CACHE": str(workbench.data / "below_a_file"),
        "TMPDIR": str(temporary),
    }
    data = workbench.prepare()
    assert "set RINGTUNE_CACHE" in data.errors
    assert vars(data) | {"errors": ""} == vars(cached[0])
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(("variable", "below"), [("XDG_CACHE_HOME", "ringtune"), ("HOME", ".cache/ringtune")])
def test_where_the_cache_lies_by_default(workbench, variable, below):
    workbench.write({"text": "one two"})
    workbench.environment |= {"RINGTUNE_CACHE": "", "XDG_CACHE_HOME": "", variable: str(workbench.folder)}
    assert (workbench.folder / below / "tokens" / f"{workbench.prepare().fingerprint}.tokens").is_file()


def test_large_data_is_hashed_once_and_an_edit_that_hides_its_time_still_shows(workbench):
    def write(word):
        workbench.write({"text": word, "unused": "x" * 17_000_000})
        os.utime(workbench.data, (0, 0))
        time.sleep(3)  # until then its times are not trusted

    write("one")
    first = workbench.prepare()
    (memo,) = workbench.cache.glob("*.digest")
    inode = memo.stat().st_ino
    assert workbench.prepare().fingerprint == first.fingerprint
    assert memo.stat().st_ino == inode

    write("two")
    assert workbench.prepare().fingerprint != first.fingerprint
