"""mold forgives a wrong order of libraries, and the build takes it where it can. pip does not bring it."""

import shlex
import subprocess

from deploy.tools import cache_entry
from tests.support.paths import BUILD


def link_commands():
    ninja = [cache_entry(BUILD, "CMAKE_MAKE_PROGRAM"), "-C", BUILD, "-t", "commands", "all", "test_programs"]
    for line in subprocess.check_output(ninja, text=True).splitlines():
        if "--disable-new-dtags" in line:
            yield shlex.split(line.split(" && ")[1])


def test_every_program_links_with_gnu_ld(tmp_path):
    complaints = {}
    for words in link_commands():
        output = words.index("-o") + 1
        name, words[output] = words[output], tmp_path / "linked"
        process = subprocess.run([*words, "-fuse-ld=bfd"], cwd=BUILD, capture_output=True, text=True)
        complaints[name] = process.stderr[-500:] if process.returncode else ""
    assert "ringtune" in complaints
    assert {name: text for name, text in complaints.items() if text} == {}


def test_no_program_looks_for_libraries_in_the_current_folder():
    paths = [word for words in link_commands() for word in words if word.startswith("-Wl,-rpath,")]
    folders = {folder for path in paths for folder in path.removeprefix("-Wl,-rpath,").split(":")}
    assert folders
    assert [folder for folder in folders if not folder.lstrip("\\").startswith(("/", "$ORIGIN"))] == []
