"""The rules of docs/architecture.md."""

import re

import pytest

from tests.support.paths import ROOT

TOPS = ("kernels", "core", "models", "distributed", "launcher")
# Lowest first.
FOLDERS = re.findall(r"ringtune_library\(\w+ ([\w/]+)", (ROOT / "CMakeLists.txt").read_text())
# It is loaded at run time, and has a target of its own.
MODULES = {"core/data/read/parquet_module": "core/data/read"}
SOURCES = {
    path.relative_to(ROOT): path.read_text()
    for top in TOPS
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".h", ".cpp", ".cu", ".cuh")
}
INCLUDES = [
    (path, name) for path, text in SOURCES.items() for name in re.findall(r'#include ["<](.*)[">]', text)
]


def folder_of(path):
    folder = str(path).rpartition("/")[0]
    return MODULES.get(folder, folder)


def test_each_folder_is_a_library():
    assert sorted(FOLDERS) == sorted({folder_of(path) for path in SOURCES})


def test_includes_point_down():
    own = [(path, name) for path, name in INCLUDES if name.split("/")[0] in (*TOPS, "tests")]
    assert len(own) > 1000
    place = {folder: index for index, folder in enumerate(FOLDERS)}
    upward = [
        (str(path), name)
        for path, name in own
        if place.get(folder_of(name), len(FOLDERS)) > place[folder_of(path)]
    ]
    assert upward == []


@pytest.mark.parametrize(
    ("top", "forbidden"),
    [("core", r"\bmpi|cuda|nccl"), ("models", r"\bmpi|cuda|nccl"), ("distributed", "^models/")],
)
def test_a_part_does_not_know_its_neighbours(top, forbidden):
    assert [pair for pair in INCLUDES if pair[0].parts[0] == top and re.search(forbidden, pair[1])] == []


def test_all_options_are_seen_only_where_they_are_read_or_resolved():
    users = {str(path) for path, name in INCLUDES if name == "core/options/options.h"}
    assert {path for path in users if not path.startswith("core/options/")} == {
        "core/data/sources/data_source.cpp",
        "launcher/read_options.h",
        "launcher/job/resolve.cpp",
        "launcher/job/job_result.cpp",
        "launcher/job/hub_inputs.cpp",
        "launcher/job/reference_model.cpp",
        "launcher/commands/merge.cpp",
        "launcher/commands/single_prompt.cpp",
    }


def test_only_the_tasks_name_a_task():
    naming = re.compile(
        r'"(causal_lm|classification|regression|seq2seq)"|\bk(CausalLm|Classification|Regression|Seq2Seq)\b'
    )
    found = {str(path) for path, text in SOURCES.items() if naming.search(text)}
    # `trl sft` trains a causal language model.
    assert {path for path in found if not path.startswith("core/tasks/")} == {"core/options/trl_defaults.cpp"}


def test_no_two_types_share_a_name():
    declared = [
        name
        for path, text in SOURCES.items()
        if path.suffix == ".h"
        for name in re.findall(r"^(?:class|struct|enum class) (\w+)(?: final)? [:{]", text, re.MULTILINE)
    ]
    assert len(declared) > 200
    assert {name for name in declared if declared.count(name) > 1} == set()


def test_the_environment_is_set_before_any_thread_starts():
    """setenv can crash a thread that is in getenv."""
    setters = {
        re.findall(r"^\w.*?(\w+)\(", text[: call.start()], re.MULTILINE)[-1]
        for path, text in SOURCES.items()
        # The process that starts mpirun has no threads.
        if path.name != "supervisor.cpp"
        for call in re.finditer(r"\b(set|put)env\(", text)
    }
    program = next(text for path, text in SOURCES.items() if str(path) == "launcher/program.cpp")
    early = program.partition("void configure_libraries(")[2].partition("\n}\n")[0]
    assert setters
    assert {name for name in setters if f" {name}(" not in early} == set()
    assert program.index("  configure_libraries(launcher);") < program.index("  Watchdog watchdog(")
