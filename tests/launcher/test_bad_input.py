"""Bad input gives one clear message and status 2 on every rank, before anything is written."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.program import MPIRUN, RINGTUNE, command_line, execute, run, the_error, train
from tests.support.running import with_faults
from tests.support.tiny import edit_json

A_TENSOR = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"


def append(path, text):
    path.write_text(path.read_text() + text)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-100])


def edit_tensors(path, **changes):
    tensors = {**load_file(path), **changes}
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)


def add_token_beyond_the_table(tiny):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tiny.model / "tokenizer.json"))
    tokenizer.add_tokens([f"<extra_{number}>" for number in range(20)])
    tokenizer.save(str(tiny.model / "tokenizer.json"))
    append(tiny.data, '{"prompt": "a", "completion": "<extra_19>"}\n')


def config(**changes):
    return lambda tiny: edit_json(tiny.model / "config.json", **changes)


def weights(**changes):
    return lambda tiny: edit_tensors(tiny.model / "model.safetensors", **changes)


def adapter_config(**changes):
    return lambda tiny: edit_json(tiny.adapter / "adapter_config.json", **changes)


def adapter_weights(**changes):
    return lambda tiny: edit_tensors(tiny.adapter / "adapter_model.safetensors", **changes)


# name: options, or what is done to the files; and what the message must name
ON_EVERY_RANK = {
    "missing file": ({"train_file": "nowhere.jsonl"}, ["nowhere.jsonl"]),
    "malformed line": (lambda tiny: append(tiny.data, '{"prompt": "a", oops}\n'), ["data.jsonl", "14"]),
    "unknown option": ({"learning_rat": 1}, ["learning_rat", "learning_rate"]),
    "unsupported architecture": (config(model_type="mamba"), ["config.json", "mamba", "llama"]),
    "cut-off weights": (
        lambda tiny: cut_off(tiny.model / "model.safetensors"),
        ["model.safetensors", "cut off"],
    ),
    "token out of range": (add_token_beyond_the_table, ["data.jsonl", "14", "<extra_19>", "339", "331"]),
}
OTHERS = {
    "no model": ({"model_name_or_path": None, "adapter": None}, ["--model_name_or_path"]),
    "no data": ({"train_file": None}, ["--train_file"]),
    "no tokenizer": (lambda tiny: (tiny.model / "tokenizer.json").unlink(), ["tokenizer.json"]),
    "no weights": (lambda tiny: (tiny.model / "model.safetensors").unlink(), ["model.safetensors"]),
    "missing weight": (weights(**{"model.norm.weight": None}), ["model.norm.weight"]),
    "misshapen weight": (
        weights(**{"model.norm.weight": torch.ones(43)}),
        ["model.norm.weight", "[43]", "[42]"],
    ),
    "integer weight": (weights(**{"model.norm.weight": torch.ones(42, dtype=torch.int8)}), ["I8"]),
    "quantised model": (config(quantization_config={"quant_method": "gptq"}), ["quantization_config"]),
    "other activation": (config(hidden_act="gelu"), ["hidden_act", "gelu"]),
    "attention dropout": (config(attention_dropout=1.5), ["attention_dropout"]),
    "other rope": (config(rope_scaling={"type": "dynamic", "factor": 2}), ["rope_scaling", "dynamic"]),
    "size of the wrong type": (config(hidden_size="42"), ["hidden_size", "whole number"]),
    "no heads": (config(num_attention_heads=0), ["num_attention_heads"]),
    "uneven heads": (config(num_key_value_heads=4), ["num_key_value_heads", "divisor"]),
    "unknown target": ({"adapter": None, "lora_target_modules": ["q_proj", "qproj"]}, ["qproj", "v_proj"]),
    "no adapter": ({"adapter": "nowhere"}, ["nowhere", "adapter_config.json"]),
    "contradicted rank": ({"lora_r": 8}, ["lora_r is 8", "has 5"]),
    "contradicted targets": ({"lora_target_modules": "q_proj"}, ["lora_target_modules"]),
    "dora": (adapter_config(use_dora=True), ["use_dora"]),
    "pissa": (adapter_config(init_lora_weights="pissa"), ["init_lora_weights"]),
    "saved modules": (adapter_config(modules_to_save=["lm_head"]), ["has no", "lm_head.weight"]),
    "bad pattern": (adapter_config(target_modules="(q_proj"), ["adapter_config.json", "(q_proj"]),
    "no target matches": (adapter_config(target_modules=["c_attn"]), ["targets no linear layer"]),
    "missing adapter tensor": (adapter_weights(**{A_TENSOR: None}), [A_TENSOR]),
    "extra adapter tensor": (adapter_weights(stray=torch.ones(1)), ["stray"]),
    "misshapen adapter tensor": (adapter_weights(**{A_TENSOR: torch.ones(67, 4)}), [A_TENSOR, "[67, 4]"]),
    "empty adapter": (lambda tiny: save_file({}, tiny.adapter / "adapter_model.safetensors"), ["lora_A"]),
    "nothing would be learnt": ({"max_steps": 1, "warmup_steps": 5}, ["learning rate of 0"]),
    "output below a file": ({"output_dir": "/dev/null/out"}, ["output_dir", "not a folder"]),
    "unwritable output": ({"output_dir": "/proc/out"}, ["output_dir", "cannot write"]),
}


def spoilt_options(fault, tiny, output_dir):
    if callable(fault):
        fault(tiny)
    return {**tiny.options, "output_dir": output_dir, **({} if callable(fault) else fault)}


@pytest.mark.parametrize("case", ON_EVERY_RANK)
def test_every_rank_ends_with_status_2(case, own_tiny, tmp_path):
    fault, names = ON_EVERY_RANK[case]
    words = command_line("train", **spoilt_options(fault, own_tiny, tmp_path / "out"))
    message = the_error(execute([*MPIRUN, "-np", "2", *words]))
    assert all(name in message for name in names), message
    assert not message.startswith("rank")

    # mpirun reports only the first status, so a shell prints each.
    statuses = execute([*MPIRUN, "-np", "3", "sh", "-c", '"$@"; echo "status $?"', "sh", *words])
    assert statuses.stdout.split("\n") == ["status 2"] * 3 + [""]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("case", OTHERS)
def test_is_refused_by_name(case, own_tiny, tmp_path):
    fault, names = OTHERS[case]
    message = the_error(run("train", **spoilt_options(fault, own_tiny, tmp_path / "out")))
    assert all(name in message for name in names), message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("difference", "names"),
    [
        ({"train_file": "nowhere.jsonl"}, ["rank 1 on ", "nowhere.jsonl"]),
        ({"max_length": 9}, ["differ in their tokenised data", "rank 1 on "]),
        ({"max_steps": 7}, ["differ in max_steps", "rank 1 on "]),
    ],
)
def test_a_fault_of_one_rank_names_it_and_ends_all(difference, names, tiny, tmp_path):
    job = {**tiny.options, "output_dir": tmp_path}
    process = execute(
        [
            *MPIRUN,
            "-np",
            "1",
            *command_line("train", **job),
            ":",
            "-np",
            "1",
            *command_line("train", **{**job, **difference}),
        ]
    )
    message = the_error(process)
    assert all(name in message for name in names), message


def test_nproc_prints_nothing_but_the_message(tiny, tmp_path):
    process = run("train", **{**tiny.options, "train_file": "nowhere.jsonl"}, output_dir=tmp_path, nproc=2)
    assert "nowhere.jsonl" in the_error(process)
    if "Open MPI v4" in execute([RINGTUNE, "--version"]).stdout:  # later ones cannot be silenced
        assert len(process.stderr.splitlines()) == 1


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_result_is_overwritten_only_when_asked(tiny, tmp_path):
    job = {**tiny.options, "max_steps": 2}
    train(tmp_path, **job)
    (tmp_path / "notes.txt").write_text("mine")
    before = files_in(tmp_path)

    assert "--overwrite_output_dir" in the_error(run("train", **job, output_dir=tmp_path, ranks=2))
    the_error(
        run("train", **{**job, "train_file": "nowhere"}, output_dir=tmp_path, overwrite_output_dir=True)
    )
    assert files_in(tmp_path) == before

    again = train(tmp_path, **{**job, "adapter": tmp_path, "max_steps": 1}, overwrite_output_dir=True)
    assert again.column("step") == [1]
    assert (tmp_path / "adapter_model.safetensors").read_bytes() != before["adapter_model.safetensors"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_models_folder_is_never_the_output(own_tiny):
    assert "holds a model" in the_error(
        run("train", **own_tiny.options, output_dir=own_tiny.model, overwrite_output_dir=True)
    )


def test_a_full_disk_ends_all_ranks_and_is_recorded(tiny, tmp_path):
    full = with_faults(STORAGE_FAULT=f"full {tmp_path}/metrics.jsonl")
    process = run("train", **tiny.options, output_dir=tmp_path, ranks=2, logging_steps=1, env=full)
    assert "metrics.jsonl: No space left" in the_error(process, status=1)
    assert json.loads((tmp_path / "summary.json").read_text())["status"] == "failed"


def test_a_diverged_run_saves_nothing_and_may_be_repeated(tiny, tmp_path):
    job = {**tiny.options, "max_steps": 2}
    assert "diverged" in the_error(run("train", **job, learning_rate=1e30, output_dir=tmp_path), status=1)
    assert not (tmp_path / "adapter_model.safetensors").exists()
    assert train(tmp_path, **job).column("step") == [1, 2]
