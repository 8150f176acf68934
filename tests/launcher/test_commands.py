"""The command line and the files that it writes."""

import json
import os
import re
import socket

import numpy as np
import pytest

from tests.support.mock_hub import MockHub
from tests.support.paths import ROOT
from tests.support.program import (
    RINGTUNE,
    WITH_MISHAPS,
    command_line,
    execute,
    read_result,
    run,
    the_error,
    train,
)
from tests.support.simulated import on_gpu
from tests.support.tiny import edit_json, make_tiny


def test_what_a_run_writes(tiny, tmp_path):
    job = {**tiny.options, "adapter": None, "max_steps": 7, "per_device_train_batch_size": 2, "ranks": 2}
    every_step = train(tmp_path / "all", **job)
    process = run("train", **job, output_dir=tmp_path / "out", logging_steps=3)
    result = read_result(tmp_path / "out")

    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        ".ringtune.sha256",
        "README.md",
        "adapter_config.json",
        "adapter_model.safetensors",
        "checkpoint-7",
        "generation_config.json",
        "metrics.jsonl",
        "report.html",
        "ringtune.json",
        "summary.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    assert list(result.metrics[0]) == [
        "step",
        "epoch",
        "loss",
        "grad_norm",
        "learning_rate",
        "tokens",
        "step_seconds",
    ]
    assert result.column("step") == [3, 6, 7]
    losses = every_step.column("loss")
    np.testing.assert_allclose(result.column("loss"), [np.mean(losses[:3]), np.mean(losses[3:6]), losses[6]])

    summary = every_step.summary
    assert (summary["status"], summary["steps"], summary["world_size"], summary["train_rows"]) == (
        "completed",
        7,
        2,
        13,
    )
    assert summary["tokens_per_second"] == pytest.approx(
        sum(every_step.column("tokens")) / sum(every_step.column("step_seconds"))
    )
    assert 0 < summary["peak_memory_bytes"] <= summary["planned_memory_bytes"]
    assert (summary["options"]["global_batch_size"], summary["options"]["max_length"]) == (4, None)

    assert process.stdout == ""
    assert process.stderr.count("Method: QLoRA (NF4, double quantisation), rank 16, alpha 32") == 1
    assert (
        len(re.findall(r"step 3/7  loss \d\.\d+  \d+ tokens/s  [\d.]+ .iB  \d+s left\n", process.stderr)) == 1
    )
    assert "\x1b" not in process.stderr


def test_the_ecosystem_loads_a_new_adapter_by_its_folder(tiny, tmp_path):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoTokenizer

    options = {
        **tiny.options,
        "adapter": None,
        "lora_target_modules": ["q_proj", "mlp.down_proj"],
        "eos_token": "<s>",
    }
    result = train(tmp_path, **options, max_steps=2, lora_r=3)
    model = AutoPeftModelForCausalLM.from_pretrained(tmp_path)
    loaded = {
        name.replace(".default", ""): p.detach().numpy()
        for name, p in model.named_parameters()
        if "lora_" in name
    }
    assert len(loaded) == 8
    assert all(
        np.array_equal(result.adapter[name], tensor) and tensor.any() for name, tensor in loaded.items()
    )
    assert AutoTokenizer.from_pretrained(tmp_path).eos_token == "<s>"


def test_a_summarys_options_repeat_the_run(tiny, tmp_path):
    first = train(tmp_path / "first", **{**tiny.options, "adapter": None}, max_steps=3, lora_dropout=0.1)
    (tmp_path / "again.yaml").write_text(json.dumps(first.summary["options"]))
    process = execute([RINGTUNE, "train", tmp_path / "again.yaml", "--output-dir", tmp_path / "again"])
    assert process.returncode == 0, process.stderr
    assert read_result(tmp_path / "again").column("loss") == first.column("loss")


def test_a_summarys_options_repeat_a_run_on_an_adapter_with_a_pattern(tmp_path):
    tiny = make_tiny(tmp_path, lora={"target_modules": r".*\.0\..*q_proj"})
    first = train(tmp_path / "first", **tiny.options, max_steps=2)
    (tmp_path / "again.yaml").write_text(json.dumps(first.summary["options"]))
    assert train(tmp_path / "again", config=tmp_path / "again.yaml").column("loss") == first.column("loss")


def test_an_adapter_names_its_own_base(tiny, tmp_path):
    train(tmp_path / "first", **tiny.options, max_steps=1, lora_dropout=0.25)
    options = train(
        tmp_path / "second", adapter=tmp_path / "first", train_file=tiny.data, max_steps=1
    ).summary["options"]
    assert (options["model_name_or_path"], options["lora_r"], options["lora_dropout"]) == (
        str(tiny.model),
        5,
        0.25,
    )


def test_ranks_download_a_hub_model_once_and_then_work_offline(tmp_path):
    tiny = make_tiny(tmp_path, {"vocab_size": 9000})  # large enough for a progress bar
    job = {"model_name_or_path": "owner/tiny", "train_file": tiny.data, "max_steps": 1, "ranks": 3}
    with MockHub() as hub:
        commit = hub.serve("owner/tiny", tiny.model)
        env = hub.environment(tmp_path / "hf")
        online = train(tmp_path / "online", **job, env=env)
        assert hub.count("model.safetensors", "GET") == hub.count("tokenizer.json", "GET") == 1
    assert online.summary["model_commit"] == commit
    assert re.search(r"model\.safetensors: (\S+ MiB) of \1\n", online.log)
    assert (
        json.loads((tmp_path / "online/adapter_config.json").read_text())["base_model_name_or_path"]
        == "owner/tiny"
    )

    offline = train(tmp_path / "offline", **job, env={**env, "HF_HUB_OFFLINE": "1"})
    assert offline.column("loss") == online.column("loss")
    assert offline.log.count("warning") == offline.log.count("table of 9000 rows") == 1


def test_preview_gives_every_rows_ids_and_labels_once(tiny):
    process = run("preview", **tiny.options, json=True, ranks=2)
    assert [json.loads(line) for line in process.stdout.splitlines()] == tiny.rows()


def test_preview_marks_the_targets_and_keeps_text_as_text(own_tiny):
    (own_tiny.model / "model.safetensors").unlink()
    own_tiny.data.write_text(json.dumps({"prompt": "é {} \x1b[31m:", "completion": " ü rank"}))
    assert "<s>é {} \\x1b[31m:⟦ ü rank</s>⟧\n" in run("preview", **own_tiny.options).stdout


@pytest.mark.parametrize("launch", [{}, {"ranks": 2}, {"nproc": 3}])
def test_doctor_reports_each_rank(launch):
    ranks = json.loads(run("doctor", json=True, **launch).stdout)["ranks"]
    count = max(launch.values(), default=1)
    assert [(rank["rank"], rank["host"], rank["device"]) for rank in ranks] == [
        (i, socket.gethostname(), "CPU") for i in range(count)
    ]
    assert all(
        rank["free_memory_bytes"] > 0 and (count == 1 or rank["all_reduce_bytes_per_second"] > 0)
        for rank in ranks
    )
    assert run("doctor", **launch).stdout.count("float32 ok") == count


def test_doctor_names_the_rank_and_host_that_fail():
    process = run("doctor", **on_gpu(gpus=3, mishap="wrong-products", on_gpu=2))
    assert the_error(process, status=1).startswith(
        f"rank 2 on {socket.gethostname()}: GPU 2 (NVIDIA H100 80GB HBM3) got a bfloat16 matrix product wrong"
    )


def test_a_fault_that_cannot_be_caught_is_still_one_message():
    process = run("doctor", program=WITH_MISHAPS, env={"DEAD_DEVICE": "1"})
    assert (
        the_error(process, status=1)
        == f"on {socket.gethostname()}: CUDA error: an illegal memory access was encountered\n"
    )


def test_the_library_path_cannot_replace_torchs_libraries(tmp_path):
    for name in ("libtorch_cpu.so", "libcublas.so.13", "libnccl.so.2", "libcudart.so.13"):
        (tmp_path / name).write_text("another release")
    assert execute([RINGTUNE, "--version"], {"LD_LIBRARY_PATH": str(tmp_path)}).returncode == 0


def test_threads_follow_the_affinity_mask(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def threads(prefix=(), env=None, **options):
        process = execute([*prefix, *command_line("doctor", json=True, **options)], env)
        return [rank["threads"] for rank in json.loads(process.stdout)["ranks"]]

    cpus = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))[:2]]
    assert threads(["taskset", "-c", cpus[0]]) == [1]
    assert threads(["taskset", "-c", ",".join(cpus)], nproc=2) == [1, 1]
    assert threads(env={"OMP_NUM_THREADS": "3"}) == [3]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a second core to leave idle")
def test_cores_that_mpirun_leaves_idle_earn_a_warning():
    bound = execute(["mpirun", "--bind-to", "hwthread", "-np", "1", *command_line("doctor")])
    assert "bound the ranks to 1 of" in bound.stderr
    assert "warning" not in run("doctor", ranks=1).stderr


def test_cuda_never_falls_back():
    assert "--device cpu" in the_error(run("doctor", device="cuda", env={"CUDA_VISIBLE_DEVICES": ""}))


def test_a_launcher_without_mpi_is_refused():
    process = run("doctor", env={"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_ID": "0"})
    assert "srun started 4 processes, but MPI joined 1" in the_error(process)
    assert "Leave nproc out" in the_error(run("doctor", ranks=2, nproc=3))


def test_help_and_version():
    assert "preview" in execute([RINGTUNE, "--help"]).stdout
    assert "--lora_r" in execute([RINGTUNE, "train", "--help"]).stdout
    assert re.fullmatch(
        r"ringtune \S+\ntorch 2\S+\nCUDA \S+\nNCCL \S+\n.*MPI.*\n", execute([RINGTUNE, "--version"]).stdout
    )
    assert "no command" in the_error(execute([RINGTUNE]))
    assert '"trian"' in the_error(execute([RINGTUNE, "trian"]))


def test_the_options_page_is_current():
    page = execute([RINGTUNE, "--help=markdown"]).stdout
    assert (ROOT / "docs/options.md").read_text() == page, (
        "run: build/ringtune --help=markdown > docs/options.md"
    )


def test_the_demos_settings_and_data_teach_a_model(own_tiny, tmp_path):
    edit_json(own_tiny.model / "config.json", max_position_embeddings=256)
    overrides = command_line(
        "train",
        model_name_or_path=own_tiny.model,
        train_file=ROOT / "examples/demo.jsonl",
        output_dir=tmp_path / "out",
    )
    process = execute([*overrides[:2], ROOT / "examples/demo.yaml", *overrides[2:]])
    losses = read_result(tmp_path / "out").column("loss")
    assert "warning" not in process.stderr
    assert losses[-1] < losses[0] - 0.3
