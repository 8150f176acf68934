"""Every key of Trainer and TRL has an answer: it works, it is ignored with a note, or it is refused."""

import dataclasses
import inspect
import json
import re

import pytest

from tests.core.options.probing import parse, refusal, run


def all_at(default, names):
    return dict.fromkeys(names.split(), default)


# TRL is not a dependency. These are the fields that its version 1.20 adds to Trainer's, at their defaults.
TRL_DEFAULTS = {
    **all_at(
        None,
        """model_init_kwargs router_aux_loss_coef chat_template_path dataset_kwargs dataset_num_proc
        eos_token eval_packing completion_only_loss pad_token model_name_or_path model_revision
        attn_implementation lora_target_modules lora_target_parameters lora_modules_to_save
        bnb_4bit_quant_storage dataset_name dataset_config test_split_size""",
    ),
    **all_at(
        False,
        """trust_remote_code shuffle_dataset packing padding_free assistant_only_loss
        activation_offloading use_peft use_rslora use_dora load_in_8bit load_in_4bit
        use_bnb_nested_quant streaming dataset_streaming ignore_bias_buffers""",
    ),
    "dataset_text_field": "text",
    "max_length": 1024,
    "truncation_mode": "keep_start",
    "packing_strategy": "bfd",
    "pad_to_multiple_of": "auto",
    "loss_type": "nll",
    "dtype": "float32",
    "lora_r": 16,
    "lora_alpha": 32,
    "lora_dropout": 0.05,
    "lora_task_type": "CAUSAL_LM",
    "bnb_4bit_quant_type": "nf4",
    "datasets": [],
    "dataset_train_split": "train",
    "dataset_test_split": "test",
}

# Likewise, the fields of transformers 4.46 and 4.57 that version 5 has dropped.
VERSION_4_DEFAULTS = {
    **all_at(
        None,
        """dispatch_batches evaluation_strategy fsdp_transformer_layer_cls_to_wrap logging_dir
        torchdynamo per_gpu_eval_batch_size per_gpu_train_batch_size push_to_hub_model_id
        push_to_hub_organization push_to_hub_token split_batches tpu_num_cores""",
    ),
    **all_at(
        False,
        """adafactor group_by_length include_inputs_for_metrics include_tokens_per_second jit_mode_eval
        no_cuda overwrite_output_dir tpu_metrics_debug use_ipex use_legacy_prediction_loop
        use_mps_device""",
    ),
    "fp16_backend": "auto",
    "fp16_opt_level": "O1",
    "fsdp_min_num_params": 0,
    "half_precision_backend": "auto",
    "mp_parameters": "",
    "past_index": -1,
    "ray_scope": "last",
    "save_safetensors": True,
    "warmup_ratio": 0.0,
}


@pytest.fixture(scope="module")
def trainer_defaults():
    from transformers import Seq2SeqTrainingArguments

    return {
        field.name: field.default_factory() if field.default is dataclasses.MISSING else field.default
        for field in dataclasses.fields(Seq2SeqTrainingArguments)
    }


def test_every_field_is_accepted_at_its_default(tmp_path, trainer_defaults):
    assert len(trainer_defaults) > 100
    parse(tmp_path, VERSION_4_DEFAULTS | trainer_defaults | TRL_DEFAULTS)


def test_no_field_is_dropped_in_silence(tmp_path, trainer_defaults):
    plain = parse(tmp_path, {})
    for name in VERSION_4_DEFAULTS | trainer_defaults | TRL_DEFAULTS:
        result = run(tmp_path, {name: "7"})
        assert "unknown option" not in result.stderr
        assert name in result.stderr if result.returncode else parse(tmp_path, {name: "7"}) != plain, name


def test_reads_what_trainer_saves(tmp_path):
    from transformers import Seq2SeqTrainingArguments

    saved = Seq2SeqTrainingArguments(learning_rate=3e-4, warmup_steps=0.1, use_cpu=True).to_json_string()
    options = parse(tmp_path, saved)
    assert (options["learning_rate"], options["warmup_steps"], options["device"]) == (3e-4, 0.1, "cpu")


def test_reads_json_as_python_escapes_it(tmp_path):
    token = "😀 \\ud83d \ud7ff é"
    assert parse(tmp_path, {"eos_token": token})["eos_token"] == token


def test_reads_a_quantization_config(tmp_path):
    from transformers import BitsAndBytesConfig

    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="float16"
    )
    assert set(inspect.signature(BitsAndBytesConfig).parameters) - {"kwargs"} <= set(config.to_dict())
    options = parse(tmp_path, {"model_init_kwargs": {"quantization_config": config.to_dict()}})
    assert (options["dtype"], options["bnb_4bit_use_double_quant"]) == ("float16", False)


def test_ignored_keys_share_one_note(tmp_path):
    recipe = """
        attn_implementation: kernels-community/flash-attn2
        gradient_checkpointing_kwargs:
          use_reentrant: false
        auto_find_batch_size: true
        hub_strategy: every_save
        accelerate_config: zero3
        hub_token: hf_secret
        report_to: [wandb, tensorboard]
        padding_free: true
        pad_token: <pad>
        packing: false
        tf32: false
        """
    options = parse(tmp_path, recipe, "--dataloader-num-workers", "4")
    (note,) = options.pop("notes")
    assert set(re.search(r": (.*?)\.", note)[1].split(", ")) == {
        *("attn_implementation", "gradient_checkpointing_kwargs", "auto_find_batch_size", "hub_strategy"),
        *("accelerate_config", "hub_token", "padding_free", "pad_token", "dataloader_num_workers"),
        "report_to's other trackers",
    }
    assert note.count("Only the final result is uploaded") == 1
    assert "metrics.jsonl" in note
    assert "hf_secret" not in note
    assert options | {"notes": []} == parse(tmp_path, "report_to: all")
    assert options["report_to"] == ["tensorboard"]


def test_what_is_turned_off_earns_no_note(tmp_path):
    recipe = (
        "report_to: none\npush_to_hub: False\nfsdp: []\nlr_scheduler_kwargs: {}\nlabel_smoothing_factor: 0.0"
    )
    assert parse(tmp_path, recipe)["notes"] == []


@pytest.mark.parametrize(
    ("line", "advice", "mend"),
    [
        ("use_dora: true", "false", ["--no_use_dora"]),
        ("bias: all", "Set it to none", ["--bias", "none"]),
        ("bnb_4bit_quant_type: fp4", "Set it to nf4", ["--bnb_4bit_quant_type", "NF4"]),
        ("deepspeed: zero3.json", "does not exist", ["--deepspeed="]),
        ("deepspeed: {gradient_clipping: 0.5}", "Copy that into options", ["--deepspeed="]),
        ("accelerator_config: {split_batches: true}", "global_batch_size", ["--accelerator_config", "null"]),
    ],
)
def test_what_would_change_the_result_is_refused_until_mended(tmp_path, line, advice, mend):
    message = refusal(tmp_path, line)
    assert f"run.yaml:1: {line.split(':')[0]}" in message
    assert advice in message
    parse(tmp_path, line, *mend)


def test_other_ways_to_set_an_option(tmp_path):
    recipe = "use_flash_attention_2: true\ntrain_sampling_strategy: sequential\ntruncation_side: left"
    options = parse(tmp_path, recipe, "--model_init_kwargs", '{"torch_dtype": "float16", "revision": "v2"}')
    assert options["attn_implementation"] == "flash"
    assert (options["shuffle"], options["truncation"]) == (False, "keep_end")
    assert (options["dtype"], options["model_revision"]) == ("float16", "v2")


@pytest.mark.parametrize("strategy", ["steps", "epoch", "no"])
def test_do_eval_leaves_a_given_strategy_alone(tmp_path, strategy):
    assert parse(tmp_path, {"eval_strategy": strategy}, "--do_eval")["eval_strategy"] == strategy
    assert parse(tmp_path, {"do_eval": True}, "--eval_strategy", strategy)["eval_strategy"] == strategy


def test_deepspeed_that_only_shards_is_ignored(tmp_path):
    settings = {
        "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}},
        "fp16": {"enabled": "auto", "loss_scale_window": 1000},
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto"}},
        "train_batch_size": "auto",
    }
    (tmp_path / "zero3.json").write_text(json.dumps(settings))
    for recipe in ({"deepspeed": "zero3.json"}, {"deepspeed": settings}):
        options = parse(tmp_path, recipe)
        assert "deepspeed" in options["notes"][0]
        assert options | {"notes": []} == parse(tmp_path, {})
    settings["optimizer"]["params"]["lr"] = 1e-3
    assert "sets optimizer" in refusal(tmp_path, {"deepspeed": settings})


def test_reads_a_lora_config(tmp_path):
    from peft import LoraConfig

    config = LoraConfig(r=4, target_modules=["q_proj"], modules_to_save=["score"], task_type="SEQ_CLS")
    config.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "adapter_config.json").read_text())
    options = parse(tmp_path, {"defaults": "trl", "peft_config": saved})
    assert (options["use_peft"], options["lora_r"], options["lora_alpha"]) == (True, 4, 8)
    assert (options["lora_target_modules"], options["lora_modules_to_save"]) == (["q_proj"], ["score"])


def test_all_faults_come_together_in_the_order_of_their_lines(tmp_path):
    recipe = """seed: 1
use_dora: true
bnb_4bit_compute_type: float16
seed: 2
bf16: true
fp16: true
lora_r: 0
use_peft: false
load_in_4bit: true
"""
    heading, *faults = refusal(tmp_path, recipe, "-lr", "1", "--max_steps", "many").splitlines()
    assert "8 faults" in heading
    places = [fault.split()[0] for fault in faults]
    assert places == [*(f"run.yaml:{line}:" for line in (2, 3, 4, 6, 7, 9)), "-lr:", "--max_steps"]


def test_flags_are_checked_beside_a_broken_file(tmp_path):
    message = refusal(tmp_path, "seed: [", "--lora_r", "0")
    assert "not valid YAML" in message
    assert "--lora_r" in message


def test_aliases_cannot_make_a_file_endless(tmp_path):
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 50)}]" for n in range(1, 7)]
    assert "more than 100000 values" in refusal(tmp_path, "\n".join(["k0: &k0 x", *levels]))
