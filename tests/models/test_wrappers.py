"""The text model of a multimodal checkpoint: its adapters' spellings, and the towers around it."""

import json
import re

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.numpy import save_file

from tests.support import reference
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.tiny import edit_json, make_tiny


def loss_of(model, tiny):
    return model(**reference.padded(tiny.rows())).loss.item()


@pytest.mark.parametrize("family", ["gemma3", "mistral3", "qwen3_5", "gemma4"])
def test_the_cards_own_lines_load_all_of_a_new_adapter(family, tmp_path):
    tiny, out = make_tiny(tmp_path, family=family), tmp_path / "out"
    job = {**tiny.options, "adapter": None, "load_in_4bit": False, "eval_file": tiny.data}
    ours = train(out, **job, max_steps=3, learning_rate=1e-2)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)[1], names)
    loaded = {reference.stored_name(name) for name, _ in names["model"].named_parameters() if "lora_" in name}
    assert loaded == ours.adapter.keys()
    assert loss_of(names["model"], tiny) == pytest.approx(ours.evaluations[-1]["eval_loss"], rel=1e-5)


@pytest.mark.parametrize(("family", "prefix"), [("qwen3_5", "model"), ("gemma3", "language_model.model")])
def test_an_adapter_in_another_spelling_is_read_and_saved_in_the_wrappers(family, prefix, tmp_path):
    tiny = make_tiny(
        tmp_path, family=family, lora={"target_modules": r".*language_model.*1\.mlp\.(up|down)_proj"}
    )
    expected, own = loss_of(reference.load(tiny.model, tiny.adapter), tiny), read_adapter(tiny.adapter)
    respelt = {name.replace("model.language_model", prefix): tensor for name, tensor in own.items()}
    assert not respelt.keys() & own.keys()
    save_file(respelt, tiny.adapter / "adapter_model.safetensors")
    edit_json(
        tiny.adapter / "adapter_config.json",
        target_modules=re.escape(prefix) + r"\.layers\.1\.mlp\.(up|down)_proj",
    )

    ours = train(tmp_path / "out", **tiny.options, max_steps=1, learning_rate=1e-30, eval_file=tiny.data)
    assert ours.evaluations[-1]["eval_loss"] == pytest.approx(expected, rel=1e-5)
    reloaded = reference.load(tiny.model, tmp_path / "out")
    assert reference.trained(reloaded).keys() == own.keys()
    assert loss_of(reloaded, tiny) == pytest.approx(expected, rel=1e-6)


def test_lora_in_a_tower_is_dropped_only_if_it_was_never_trained(tmp_path):
    tiny = make_tiny(tmp_path, family="gemma3")
    model = get_peft_model(
        reference.load(tiny.model, None, load_in_4bit=False), LoraConfig(target_modules=["q_proj"])
    )
    model.save_pretrained(tiny.adapter)
    (found,) = answers("eval", **tiny.options, eval_file=tiny.data)
    assert found["eval_loss"] == pytest.approx(loss_of(model, tiny), rel=1e-5)

    torch.nn.init.normal_(
        next(p for name, p in model.named_parameters() if re.search("vision.*lora_B", name))
    )
    model.save_pretrained(tiny.adapter)
    assert re.search(
        "vision_tower.*would be lost", the_error(run("eval", **tiny.options, eval_file=tiny.data))
    )


def test_a_merge_carries_the_towers_and_the_processors_files(tmp_path):
    tiny, merged = make_tiny(tmp_path, family="mistral3"), tmp_path / "merged"
    (tiny.model / "preprocessor_config.json").write_text('{"patch_size": 2}')
    (tiny.model / "chat_template.json").write_text('{"chat_template": "{{ messages[0].content }}"}')
    process = run("merge", **tiny.options, output_dir=merged, dtype="float16")
    assert process.returncode == 0, process.stderr
    assert "warning" not in process.stderr

    base, found = read_adapter(tiny.model), read_adapter(merged)
    towers = [name for name in base if "language_model" not in name]
    assert len(towers) > 5
    assert all(np.array_equal(found[name], base[name]) for name in towers)
    assert (merged / "preprocessor_config.json").read_text() == '{"patch_size": 2}'
    assert (merged / "chat_template.jinja").read_text() == "{{ messages[0].content }}"
    assert json.loads((merged / "config.json").read_text())["architectures"] == [
        "Mistral3ForConditionalGeneration"
    ]
