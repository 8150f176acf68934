"""Planned against measured memory, offloading, paging and recovery, on the first shape."""

import functools
import json
import re
import subprocess
import time

import pytest
import torch

from benchmarks.contenders import ALL_BLOCKS
from tests.gpu_kit.device import (
    DEVICE,
    ON_GPU,
    PLANS,
    SHAPES,
    doctor,
    format_bytes,
    format_differences,
    train,
)
from tests.gpu_kit.shapes import ROWS_PER_STEP, write_job
from tests.support import agreement
from tests.support.architectures import ALIGNED
from tests.support.program import answers, command_line, read_adapter, read_result, run, the_error
from tests.support.tiny import make_tiny

STEPS = 2
LIBRARY_BYTES = 4 * 2**20  # a plan's fixed allowance, which shows at tiny sizes
CARD_KEYS = {
    "H200": "h200",
    "H100 80GB": "h100",
    "A100.*80GB": "a100-80",
    "A100.*40GB": "a100-40",
    r"L4\b": "l4",
    r"T4\b": "t4",
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return {
        **write_job(SHAPES[0], tmp_path_factory.mktemp("job"), STEPS),
        "lora_dropout": 0.1,
        "env": None if ON_GPU else {"OMP_NUM_THREADS": "2"},  # the allowance grows with the threads
    }


@pytest.fixture(scope="module")
def summary_of(job, tmp_path_factory):
    return functools.cache(lambda plan: train(tmp_path_factory.mktemp(plan), **job, **PLANS[plan]).summary)


def check_plan(summary):
    peak, planned = summary["peak_memory_bytes"], summary["planned_memory_bytes"]
    figures = f"{SHAPES[0].name}: peak {format_bytes(peak)}, planned {format_bytes(planned)}"
    assert peak <= planned < 1.1 * peak + LIBRARY_BYTES, figures
    return figures


@pytest.mark.parametrize("plan", PLANS)
def test_plan(plan, summary_of, show):
    show(check_plan(summary_of(plan)))


def test_under_a_limit(job, summary_of, tmp_path, show):
    least, most = (summary_of(plan)["planned_memory_bytes"] for plan in ("leanest", "fastest"))
    (plan,) = answers("plan", **job, device=DEVICE, nproc=1, json=True)
    tensors = least + (most - least) // 3
    limit = tensors + plan["memory"]["cuda_context"]
    summary = train(tmp_path / "limited", **job, memory_limit=limit).summary
    assert summary["planned_memory_bytes"] <= tensors < most
    show(f"{check_plan(summary)}, limit {format_bytes(limit)}")


def test_the_plan_for_this_card_by_name(job, show):
    name = doctor()[0]["device"]
    if not (keys := [key for words, key in CARD_KEYS.items() if re.search(words, name)]):
        pytest.skip(f"plan has no name for {name}")
    (by_name,) = answers("plan", **job, device=None, gpu=keys[0], json=True)
    (here,) = answers("plan", **job, device=DEVICE, nproc=1, json=True)
    figures = f"{format_bytes(by_name['available_bytes'])}, and {format_bytes(here['available_bytes'])} here"
    assert 0.97 * here["available_bytes"] < by_name["available_bytes"] <= here["available_bytes"], figures
    assert by_name["planned_memory_bytes"] == here["planned_memory_bytes"]
    show(f"{keys[0]}: {figures}")


def test_too_large_ends_with_status_3(job, summary_of, tmp_path, show):
    limit = summary_of("leanest")["peak_memory_bytes"] // 2
    process = run("train", **job, device=DEVICE, nproc=1, output_dir=tmp_path / "out", memory_limit=limit)
    message = the_error(process, status=3)
    print(message)
    assert "base weights" in message
    show(message.splitlines()[0])


@pytest.mark.parametrize(
    ("plain", "paged"), [("adamw_torch", "paged_adamw_32bit"), ("adamw_8bit", "paged_adamw_8bit")]
)
def test_offloading_and_paging(plain, paged, tmp_path, show):
    tiny = make_tiny(tmp_path, ALIGNED)
    steps = {**tiny.options, "max_steps": 4, "dtype": "float32", "env": {"RINGTUNE_TEST_SMALL_CHUNKS": "1"}}
    expected = train(
        tmp_path / "plain", **steps, optim=plain, recomputed_blocks=ALL_BLOCKS, mlp_tile_tokens=32
    )
    found = train(
        tmp_path / "paged",
        **steps,
        optim=paged,
        activation_offloading=True,
        recomputed_blocks=2,
        mlp_tile_tokens=32,
    )
    assert (
        found.summary["plan"]["activation_offloading"] == found.summary["plan"]["offload_optimizer"] == ON_GPU
    )
    # A last bit can tip an 8-bit code.
    tolerance = agreement.FLOAT16 if "8bit" in plain else agreement.WITH_THE_REFERENCE
    show(
        format_differences(
            agreement.assert_same_result(found, expected, read_adapter(tiny.adapter), tolerance)
        )
    )


def test_recovery_when_another_process_takes_the_memory(job, summary_of, tmp_path, show):
    """A short row goes first. The memory that the long ones will need is taken while the run is on it."""
    if not ON_GPU:
        pytest.skip("only a GPU's memory can be taken safely")
    short = json.dumps({"text": "short"}) + "\n"
    (tmp_path / "rows.jsonl").write_text(short * 40 * ROWS_PER_STEP + job["train_file"].read_text())
    steps = {**job, "train_file": tmp_path / "rows.jsonl", "max_steps": 40 + STEPS, "shuffle": False}
    least, most = (summary_of(plan)["peak_memory_bytes"] for plan in ("leanest", "fastest"))
    torch.cuda.mem_get_info()  # makes our own context before the run plans its memory
    del steps["env"]
    words = command_line(
        "train", **steps, device=DEVICE, nproc=1, output_dir=tmp_path / "out", logging_steps=1
    )
    with subprocess.Popen(words) as process:
        while process.poll() is None and not (tmp_path / "out/summary.json").exists():
            time.sleep(0.005)
        taken = torch.empty(
            max(0, torch.cuda.mem_get_info()[0] - (most - least) // 4), dtype=torch.uint8, device=DEVICE
        )
    del taken
    torch.cuda.empty_cache()
    assert process.returncode == 0

    found, expected = read_result(tmp_path / "out"), train(tmp_path / "undisturbed", **steps)
    assert found.summary["memory_recoveries"] > 0
    assert found.column("loss") == pytest.approx(expected.column("loss"), rel=4 * agreement.BFLOAT16.loss)
    show(f"{found.summary['memory_recoveries']} recoveries, and the undisturbed run's losses")


def test_streaming(job, tmp_path, show):
    """At full size, so that a fetch that is not waited for would show."""
    steps = {**job, "keep_expanded_weights": False, "max_steps": STEPS}
    kept, streamed = (
        train(tmp_path / str(choice), **steps, stream_weights=choice) for choice in (False, True)
    )
    assert streamed.summary["plan"]["streamed_blocks"] == SHAPES[0].blocks
    assert "cannot pin" not in streamed.log
    assert streamed.summary["peak_memory_bytes"] < kept.summary["peak_memory_bytes"]
    for column, limit in (("loss", agreement.BFLOAT16.loss), ("grad_norm", agreement.BFLOAT16.gradient_norm)):
        assert streamed.column(column) == pytest.approx(kept.column(column), rel=limit)
    show(
        f"{kept.metrics[-1]['step_seconds'] / streamed.metrics[-1]['step_seconds']:.0%} of the speed in place"
    )
