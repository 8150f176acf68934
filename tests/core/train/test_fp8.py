"""The frozen products in FP8."""

import pytest
import torch

from tests.support import agreement
from tests.support.architectures import ALIGNED
from tests.support.program import answers, read_adapter, run, the_error, train
from tests.support.simulated import on_gpu, read_traces
from tests.support.tiny import make_tiny

JOB = {"global_batch_size": 6, "lora_dropout": 0.1, **agreement.SHOW_GRADIENTS}
BART = {"d_model": 48, "encoder_ffn_dim": 64, "decoder_ffn_dim": 53}


@pytest.fixture(scope="module", params=[("llama", ALIGNED), ("bart", BART)], ids=["llama", "bart"])
def model(request, tmp_path_factory):
    family, config = request.param
    return make_tiny(tmp_path_factory.mktemp(family), config, family=family, dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def exact(model, tmp_path_factory):
    return train(tmp_path_factory.mktemp("exact"), **model.options, **JOB)


def test_it_rounds_and_no_plan_changes_the_result(model, exact, tmp_path):
    job, start = {**model.options, **JOB, "fp8": True}, read_adapter(model.adapter)
    found = train(tmp_path / "found", **job)
    assert agreement.assert_same_result(found, exact, start, agreement.FP8)["tensor"] > 0.02
    assert found.summary["plan"]["keep_expanded_weights"]
    assert found.summary["peak_memory_bytes"] <= found.summary["planned_memory_bytes"]
    agreement.assert_same_result(train(tmp_path / "lean", **job, recomputed_blocks=9), found, start)


def test_a_rows_loss_does_not_depend_on_its_micro_batch(model):
    job = {**model.options, "eval_file": model.data, "fp8": True}
    together, alone = (
        answers("eval", **job, micro_batch_tokens=tokens)[0]["eval_loss"] for tokens in (1000, 1)
    )
    # A last bit can tip an FP8 code.
    assert alone == pytest.approx(together, rel=agreement.FLOAT16.loss)


def test_on_an_ada_card(model, exact, tmp_path):
    found = train(tmp_path / "out", **model.options, **JOB, fp8=True, **on_gpu("l4"))
    assert (
        agreement.assert_same_result(found, exact, read_adapter(model.adapter), agreement.FP8)["tensor"] > 0.1
    )


def test_on_a_hopper_card(model, exact, tmp_path):
    found = train(tmp_path / "out", **model.options, **JOB, fp8=True, **on_gpu(trace=tmp_path / "trace"))
    agreement.assert_same_result(found, exact, read_adapter(model.adapter), agreement.FP8)
    products = [record for record in read_traces(tmp_path / "trace")[0] if record["kind"] == "product"]
    in_fp8 = {record["ranges"] for record in products if record["fp8"] and "/step" in record["ranges"]}
    assert in_fp8 == {"/step/micro_batch/frozen_products"}


def test_a_product_that_cublas_lt_has_no_kernel_for(model, exact, tmp_path):
    gpu = on_gpu(mishap="no-fp8-kernel", trace=tmp_path / "trace")
    found = train(tmp_path / "out", **model.options, **JOB, fp8=True, **gpu)
    assert (
        agreement.assert_same_result(found, exact, read_adapter(model.adapter), agreement.FP8)["tensor"] > 0.1
    )
    assert not any(record.get("fp8") for record in read_traces(tmp_path / "trace")[0])


@pytest.mark.parametrize(
    ("gpu", "options", "cause"),
    [("a100", {}, "needs a GPU of sm_89 or newer"), ("h100", {"fp16": True}, "needs bfloat16")],
)
def test_other_cards_and_dtypes_refuse_it(gpu, options, cause, tiny, tmp_path):
    job = {**tiny.options, "fp8": True, "output_dir": tmp_path / "out", **options}
    assert cause in the_error(run("train", **job, **on_gpu(gpu)))
    assert cause in the_error(run("plan", **job, device=None, gpu=gpu.replace("a100", "a100-40")))
    assert not (tmp_path / "out").exists()
