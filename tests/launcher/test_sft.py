"""`ringtune sft` and `defaults: trl` give a recipe the meaning that it has in TRL."""

import ast
import json
import re

import pytest
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING

from tests.support.architectures import FAMILIES
from tests.support.chats import TRL_TEMPLATES, needs_trl
from tests.support.jobs import done, run_job, write_job
from tests.support.program import the_error
from tests.support.tiny import make_rows, make_tiny, write_rows


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """As TRL's example on IMDB: texts with a label, and nothing about the method."""
    folder = tmp_path_factory.mktemp("sft")
    tiny = make_tiny(folder, {"max_position_embeddings": 2048})
    (folder / "reviews").mkdir()
    for split in ("train", "test"):
        write_rows(folder / f"reviews/{split}.jsonl", make_rows("classification", 8))
    return {"model_name_or_path": tiny.model, "dataset_name": folder / "reviews", "max_steps": 1}


def trl_defaults():
    """From its source, since TRL is installed without what it imports."""
    found = {}
    for name in ("base_config", "sft_config", "model_config"):
        for node in ast.walk(ast.parse((TRL_TEMPLATES.parent / f"trainer/{name}.py").read_text())):
            if isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call):
                for word in node.value.keywords:
                    if word.arg == "default":
                        found[node.target.id] = ast.literal_eval(word.value)
    return found


@needs_trl
def test_a_bare_recipe_gets_trls_defaults(recipe, tmp_path):
    out = tmp_path / "out"
    _, log = done("sft", write_job(tmp_path / "r.yaml", **recipe), output_dir=out)
    ours, theirs = json.loads((out / "summary.json").read_text())["options"], trl_defaults()
    theirs["bnb_4bit_use_double_quant"] = theirs["use_bnb_nested_quant"]
    theirs["truncation"] = theirs["truncation_mode"]
    # In TRL, None is "work it out", and dtype and offloading are about memory.
    shared = {name for name in ours if theirs.get(name) is not None} - {"dtype", "activation_offloading"}
    # Here these two only choose another task or its loss, and the task is checked below.
    shared -= {"loss_type", "lora_task_type"}
    assert {"learning_rate", "use_peft", "max_length", "lora_dropout", "assistant_only_loss"} <= shared
    assert {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}
    assert (ours["task"], ours["eval_file"]) == ("causal_lm", [])
    assert (out / "model.safetensors").exists()
    assert "Defaults:" not in log
    # The result stays a language model, though the rows have labels.
    assert "eval_perplexity" in done("eval", tmp_path / "r.yaml", output_dir=out)[0][0]


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "bart"])
def test_lora_goes_where_peft_puts_it(family, tmp_path):
    tiny, out = make_tiny(tmp_path, family=family), tmp_path / "out"
    job = write_job(tmp_path / "r.yaml", model_name_or_path=tiny.model, dataset_name=tiny.data, use_peft=True)
    _, log = done("sft", job, max_steps=1, output_dir=out)
    config = json.loads((out / "adapter_config.json").read_text())
    assert set(config["target_modules"]) == set(TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING[family])
    assert "LoRA on unquantised weights" in log


@pytest.mark.parametrize("command", ["train", "plan", "preview", "submit"])
def test_a_recipe_without_a_method_is_refused_with_both_choices(command, recipe, tmp_path):
    job = write_job(tmp_path / "r.yaml", **recipe, output_dir=tmp_path / "out")
    message = the_error(run_job(command, job, dry_run=command == "submit" or None))
    assert [part for part in ("ringtune sft", "defaults: trl", "use_peft: true") if part not in message] == []
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "task", "method", "words"),
    [
        ({"defaults": "trl"}, "causal_lm", "full", "full fine-tuning, at a learning rate of 2e-05"),
        ({"defaults": "trl", "use_peft": True}, "causal_lm", "lora", "LoRA on unquantised weights"),
        ({"use_peft": True}, "classification", "qlora", "QLoRA (NF4, double quantisation), rank 16"),
    ],
)
def test_plan_names_the_task_and_the_method(flags, task, method, words, recipe, tmp_path):
    job = write_job(tmp_path / "r.yaml", **recipe)
    (plan,), _ = done("plan", job, **flags, json=True)
    assert (plan["task"], plan["method"]) == (task, method)
    assert run_job("plan", job, **flags).stdout.startswith(f"Task: {task}\nMethod: {words}")


def test_rows_are_cut_at_1024_unless_the_recipe_says_null(recipe, tmp_path):
    data = write_rows(tmp_path / "long.jsonl", [{"prompt": "ring", "completion": " x" * 600}])
    job = {**recipe, "dataset_name": data, "defaults": "trl"}

    def tokens(**more):
        (row,), _ = done("preview", write_job(tmp_path / "r.yaml", **job, **more), json=True)
        return len(row["input_ids"])

    assert tokens() == 1024
    assert tokens(max_length=None) > 1200


def test_submit_hands_on_what_overrides_trls_defaults(recipe, tmp_path):
    settings = {"defaults": "trl", "use_peft": True, "max_length": None, "lora_target_modules": "all-linear"}
    job = write_job(tmp_path / "r.yaml", **recipe, **settings, output_dir=tmp_path / "out")
    script = run_job("submit", job, dry_run=True).stdout
    flags = {"--defaults=trl", "--max_length=null", "--lora_target_modules=all-linear"}
    assert flags <= set(re.findall(r"--[\w=-]+", script))


def test_4_bits_without_an_adapter_are_refused(recipe, tmp_path):
    job = write_job(tmp_path / "r.yaml", **recipe, load_in_4bit=True)
    assert "Add use_peft: true for QLoRA" in the_error(run_job("sft", job))
