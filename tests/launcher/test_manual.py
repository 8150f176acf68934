"""The commands of the README and the guides run as written. Tiny models stand in under the real names."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.mock_hub import MockHub
from tests.support.paths import ROOT
from tests.support.program import MPI_ENVIRONMENT, RINGTUNE
from tests.support.tiny import make_tiny

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
INTERPRETERS = {"sh": ["bash", "-euc"], "python": [sys.executable, "-c"]}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    long_rows = {"max_position_embeddings": 512}
    decoder = make_tiny(tmp_path_factory.mktemp("decoder"), long_rows)
    (decoder.model / "chat_template.jinja").write_text(TEMPLATE)
    encoder = make_tiny(tmp_path_factory.mktemp("encoder"), long_rows, family="roberta")
    with MockHub() as hub:
        hub.serve("HuggingFaceTB/SmolLM2-135M-Instruct", decoder.model)
        hub.serve("FacebookAI/roberta-base", encoder.model)
        yield hub


@pytest.mark.parametrize("page", ["README.md", "docs/guides.md", "docs/python.md"])
def test_each_block_runs(page, hub, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "build").mkdir()
    (tmp_path / "build/ringtune").symlink_to(RINGTUNE)
    environment = hub.environment(
        tmp_path / "hf",
        **MPI_ENVIRONMENT,
        PATH=f"{RINGTUNE.parent}:{os.environ['PATH']}",
        PYTHONPATH=ROOT / "launcher/python",
        RINGTUNE_PROGRAM=RINGTUNE,
        OMPI_MCA_rmaps_base_oversubscribe=1,
    )
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    # make is what runs this test.
    blocks = [(language, code) for language, code in blocks if not code.startswith("make ")]
    assert blocks
    for language, code in blocks:
        process = subprocess.run(
            [*INTERPRETERS[language], code],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert process.returncode == 0, code + process.stderr
