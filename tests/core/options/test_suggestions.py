"""An unknown key gets a suggestion only if it is a misspelling or has a known equivalent."""

import random
import re

import pytest

from tests.core.options.probing import parse, refusal

AXOLOTL = """
base_model: owner/model
adapter: qlora
lora_model_dir: earlier
sequence_len: 4096
sample_packing: true
loss_watchdog_patience: 3
special_tokens:
  pad_token: <pad>
"""
LLAMA_FACTORY = "stage: sft\nfinetuning_type: lora\ncutoff_len: 2048\nmax_samples: 1000"


def suggestions(folder, keys):
    message = refusal(folder, dict.fromkeys(keys, 1))
    return dict(re.findall(r"(\w+) is an unknown option\.(?: Did you mean (\w+)\?)?", message))


@pytest.mark.parametrize(
    "expected",
    [
        {"lora_model_dir": "adapter", "cutoff_len": "max_length", "nproc_per_node": "nproc"},
        {"learning_rte": "learning_rate", "max_lenght": "max_length", "warmupSteps": "warmup_steps"},
        dict.fromkeys(["max_samples", "loss_watchdog_patience", "sample_packing", "special_tokens"], ""),
        dict.fromkeys(
            ["min_length", "top_h", "use_doraa", "hub_model", "load_in_8bi", "train_on_inputs"], ""
        ),
    ],
)
def test_what_is_offered(expected, tmp_path):
    assert suggestions(tmp_path, expected) == expected


def test_a_slip_in_any_option_leads_back_to_it(tmp_path):
    chance, slips = random.Random(0), {}
    names = sorted(parse(tmp_path, {}).keys() - {"notes"})
    for name in names:
        at = chance.choice([at for at, letter in enumerate(name) if letter != "_"])
        slips[name] = name[:at] + name[at] + name[at:]
    for first in range(0, len(names), 10):
        expected = {slips[name]: name for name in names[first : first + 10]}
        assert suggestions(tmp_path, expected) == expected


@pytest.mark.parametrize(("recipe", "tool"), [(AXOLOTL, "Axolotl"), (LLAMA_FACTORY, "LLaMA-Factory")])
def test_another_tools_file_is_named(recipe, tool, tmp_path):
    assert f"run.yaml is a file for {tool}" in refusal(tmp_path, recipe).splitlines()[1]


def test_one_key_does_not_make_it_another_tools(tmp_path):
    assert "Axolotl" not in refusal(tmp_path, "sequence_len: 512")
