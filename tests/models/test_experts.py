"""What is particular to mixtures of experts: LoRA's places, the balance loss, and their files."""

import json

import pytest
import torch
from safetensors.torch import save_file

from tests.support import agreement, reference
from tests.support.against_transformers import FIRST_STEP
from tests.support.architectures import ALIGNED, MIXTURES
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.simulated import last_step, on_gpu, read_traces, waits
from tests.support.tiny import make_rows, make_tiny, write_rows


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    config = {"router_aux_loss_coef": 0.7, "norm_topk_prob": True}
    return make_tiny(tmp_path_factory.mktemp("qwen"), config, family="qwen3_moe")


def test_the_balance_loss_is_the_mean_of_each_rows_own(qwen, tmp_path):
    model, rows = reference.load(qwen.model, qwen.adapter), qwen.rows()[:4]
    balance = [model(**reference.padded([row]), output_router_logits=True).aux_loss for row in rows]
    loss = model(**reference.padded(rows)).loss + 0.7 * torch.stack(balance).mean()
    loss.backward()
    expected = {name: parameter.grad.numpy() for name, parameter in reference.trained(model).items()}

    ours = train(tmp_path, **qwen.options, **FIRST_STEP)
    assert ours.metrics[0]["loss"] == pytest.approx(loss.item(), rel=agreement.WITH_THE_REFERENCE.loss)
    agreement.assert_tensors_agree(agreement.gradients(ours, read_adapter(qwen.adapter)), expected, 1e-4)


@pytest.mark.parametrize(
    ("family", "targets", "parameters"),
    [
        *((family, None, ["down_proj", "gate_up_proj"]) for family in MIXTURES),
        ("qwen3_moe", ["gate_proj", "up_proj", "gate"], ["gate.weight", "gate_up_proj"]),
        ("mixtral", ["w2"], ["down_proj"]),
        ("qwen3_5_moe_text", ["down_proj"], None),
    ],
    ids=str,
)
def test_peft_loads_a_new_adapter_whole(family, targets, parameters, tmp_path):
    tiny, out = make_tiny(tmp_path, family=family), tmp_path / "out"
    job = {**tiny.options, "adapter": None, "lora_target_modules": targets, "lora_r": 3}
    ours = train(out, **job, max_steps=3, learning_rate=1e-2, eval_file=tiny.data)
    assert json.loads((out / "adapter_config.json").read_text()).get("target_parameters") == parameters

    model = reference.load(tiny.model, out)
    assert reference.trained(model).keys() == ours.adapter.keys()
    expected = model(**reference.padded(tiny.rows())).loss.item()
    assert ours.evaluations[-1]["eval_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lora_dropout": 0.1}, "Set lora_dropout to 0"),
        ({"lora_target_modules": "up_proj"}, "both or neither"),
    ],
)
def test_what_peft_could_not_load_is_refused(options, words, qwen, tmp_path):
    assert words in the_error(
        run("train", **qwen.options | {"adapter": None}, **options, output_dir=tmp_path)
    )


def test_experts_may_be_stored_fused_and_none_may_be_missing(tmp_path):
    tiny = make_tiny(tmp_path, family="mixtral")
    job = {**tiny.options, "eval_file": tiny.data}
    (expected,) = answers("eval", **job)
    pieces = {name: torch.from_numpy(tensor) for name, tensor in read_adapter(tiny.model).items()}

    fused = reference.load(tiny.model, None, load_in_4bit=False).state_dict()
    save_file({name: tensor.clone() for name, tensor in fused.items()}, tiny.model / "model.safetensors")
    assert answers("eval", **job)[0]["eval_loss"] == expected["eval_loss"]

    missing = "model.layers.1.block_sparse_moe.experts.2.w3.weight"
    del pieces[missing]
    save_file(pieces, tiny.model / "model.safetensors")
    assert missing in the_error(run("eval", **job))


def test_a_gpu_takes_experts_in_tiles_and_the_host_waits_once_a_step(tmp_path):
    config = {**ALIGNED, "moe_intermediate_size": 32, "router_aux_loss_coef": 0.1, "num_hidden_layers": 2}
    tiny = make_tiny(tmp_path, config, {"r": 8}, family="qwen3_moe")
    write_rows(tiny.data, make_rows("causal_lm", 16))
    job = {**tiny.options, "max_steps": 2, "global_batch_size": 8, "dtype": "float32", "adam_epsilon": 1e-6}
    found = train(tmp_path / "gpu", **job, **on_gpu(trace=tmp_path / "trace"), stream_weights=True)
    agreement.assert_same_result(found, train(tmp_path / "cpu", **job), read_adapter(tiny.adapter))

    step = last_step(read_traces(tmp_path / "trace")[0])
    assert waits(step) == ["cudaEventSynchronize"]
    frozen = [
        record for record in step if record["kind"] == "product" and "expert_products" in record["ranges"]
    ]
    assert len(frozen) == 4, "two products, forward and back"
    assert all(record["n"] >= 8 and record["batches"] > 5 for record in frozen)
