"""Real Open MPI across nodes that share neither a cache nor an output folder."""

import json
import os
import shutil
import signal
from contextlib import ExitStack

import pytest

from benchmarks.memory import make_job
from tests.cluster.nodes import Nodes, needs_root
from tests.gpu_kit.shapes import PUBLISHED_SIZES
from tests.support.agreement import assert_same_result
from tests.support.mock_hub import MockHub
from tests.support.program import command_line, read_adapter, read_result, run, the_error, train
from tests.support.resuming import checkpoints
from tests.support.running import Running, wait_until
from tests.support.simulated import built_architectures, last_step, on_gpu, read_traces, waits
from tests.support.tiny import edit_json, make_tiny, write_rows

pytestmark = needs_root

JOB = {"global_batch_size": 7, "max_steps": 6, "lora_dropout": 0.2, "learning_rate": 2e-3, "logging_steps": 1}
ENDLESS = {"max_steps": 10**6, "save_strategy": "no", "logging_steps": 20}


@pytest.fixture
def make_nodes(tmp_path):
    with ExitStack() as stack:
        yield lambda count: stack.enter_context(Nodes(tmp_path, count))


def mpirun(nodes, slots, command="train", flags=(), **options):
    """From n1, with `slots` ranks on each node, as docs/mpirun.md starts it."""
    hosts = ",".join(f"{name}:{count}" for name, count in zip(nodes.addresses, slots, strict=True))
    words = ["mpirun", "--host", hosts, "--bind-to", "none", "-x", "RINGTUNE_CACHE", "-x", "OMP_NUM_THREADS"]
    words += [*flags, *command_line(command, **{"output_dir": nodes.local / "out", **options})]
    ssh = str(nodes.write_ssh("TEST_JOB", "TMPDIR"))
    environment = {
        "OMPI_MCA_plm_rsh_agent": ssh,
        "PRTE_MCA_plm_ssh_agent": ssh,
        "PRTE_MCA_prte_if_include": "eth0",
        "OMPI_MCA_btl": "self,vader,tcp",
        "OMPI_MCA_btl_tcp_if_include": "eth0",
        "OMPI_MCA_oob_tcp_if_include": "eth0",
        "OMP_NUM_THREADS": "1",
        "RINGTUNE_CACHE": str(nodes.local / "cache"),
        "TMPDIR": "/dev/shm",
    }
    return Running(nodes.command_on("n1", words), environment)


def finish(running):
    with running:
        return running.finish()


def result_on(nodes, slots, **options):
    process = finish(mpirun(nodes, slots, **options))
    assert process.returncode == 0, process.stderr
    result = read_result(nodes.local_of("n1") / "out", process.stderr)
    hosts = [name for name, count in zip(nodes.addresses, slots, strict=True) for _ in range(count)]
    assert [rank["host"] for rank in result.summary["ranks"]] == hosts
    return result


def test_three_unequal_nodes_give_a_lone_process_s_result(make_nodes, tiny, tmp_path):
    nodes = make_nodes(3)
    # Interfaces that lead nowhere: one address that all nodes have, as Docker's is, and one each of a subnet.
    for number, name in enumerate(nodes.addresses, 1):
        for card, address in (("docker0", "172.17.0.1/16"), ("mgmt0", f"192.168.9.{number}/24")):
            nodes.ip(name, f"link add name {card} up type veth peer name {card}-end")
            nodes.ip(name, f"link set {card}-end up")
            nodes.ip(name, f"address add {address} dev {card}")
    result = result_on(nodes, [1, 3, 2], **tiny.options, **JOB)
    assert_same_result(result, train(tmp_path / "alone", **tiny.options, **JOB), read_adapter(tiny.adapter))
    for name in ("n2", "n3"):
        assert [path.name for path in nodes.local_of(name).iterdir()] == ["cache"]


@pytest.mark.parametrize("place", ["cpu", "simulated GPUs"])
def test_24_ranks_on_6_nodes_train_a_bart_classifier(place, make_nodes, tmp_path):
    bart = make_tiny(tmp_path / "bart", {"dropout": 0.1}, family="bart", task="classification", rows=80)
    # The last batch of an epoch has fewer rows than there are ranks.
    job = {**bart.options, **JOB, "global_batch_size": 32, "max_steps": 4, "eval_file": bart.data}
    gpus = {} if place == "cpu" else {**on_gpu("t4", gpus=4), "dtype": "float32"}
    result = result_on(make_nodes(6), [4] * 6, **job, **gpus)
    alone = train(tmp_path / "alone", **job)
    assert_same_result(result, alone, read_adapter(bart.adapter))
    (found,), (expected,) = result.evaluations[-1:], alone.evaluations[-1:]
    assert found["eval_loss"] == pytest.approx(expected["eval_loss"], rel=1e-5)
    assert found["eval_accuracy"] == expected["eval_accuracy"]


def test_a_run_that_only_the_first_node_can_see_is_stopped_and_resumed(make_nodes, tiny, tmp_path):
    nodes, job = make_nodes(2), {**tiny.options, **JOB, "lr_scheduler_type": "constant"}
    with mpirun(nodes, [1, 2], **job | ENDLESS | {"logging_steps": 1}) as running:
        running.wait_for("step 1/")
        os.kill(running.ranks()[2], signal.SIGTERM)
        assert running.finish().returncode == 75, running.log
    (step,) = checkpoints(nodes.local_of("n1") / "out")

    job["max_steps"] = step + 3
    result = result_on(nodes, [2, 1], **job, resume_from_checkpoint="auto")
    assert f"Resuming after step {step}," in result.log
    assert_same_result(result, train(tmp_path / "alone", **job), read_adapter(tiny.adapter))


@pytest.mark.parametrize(("lost", "named"), [("n3", "rank 3 on n3"), ("n1", "it may be n1 that is cut off")])
def test_a_node_that_is_cut_off_ends_the_job_and_is_named(make_nodes, tiny, lost, named):
    nodes = make_nodes(3)
    with mpirun(nodes, [1, 2, 2], **tiny.options, **ENDLESS, watchdog_timeout=8) as running:
        running.wait_for("step 20/")
        nodes.cut_off(lost)
        # mpirun waits for the lost node's daemon, so rank 0 has to kill it.
        message = the_error(running.finish(), status=-signal.SIGKILL)
        # Those that mpirun can no longer reach end by themselves.
        wait_until(lambda: not running.ranks(), "the ranks to end")
    assert named in message
    assert ("No other node" in message) == (lost == "n1")
    assert "has not been heard from" in message
    assert json.loads((nodes.local_of("n1") / "out/summary.json").read_text())["status"] == "failed"


def test_a_rank_that_dies_on_another_node_is_named(make_nodes, tiny):
    with mpirun(make_nodes(2), [1, 2], **tiny.options, **ENDLESS) as running:
        running.wait_for("step 200/")
        os.kill(running.ranks()[2], signal.SIGKILL)
        process = running.finish()
    assert process.returncode != 0
    assert "rank 2 on n2 (CPU) has died" in the_error(process, process.returncode)


def other_rows(tiny, folder):
    write_rows(folder / "data.jsonl", tiny.records()[1:])


def other_config(tiny, folder):
    edit_json(folder / "model/config.json", rms_norm_eps=0.1)


def other_weights(tiny, folder):
    shutil.copy(
        make_tiny(folder / "other", {"initializer_range": 0.1}).model / "model.safetensors", folder / "model"
    )


def other_options(tiny, folder):
    (folder / "job.yaml").write_text("learning_rate: 0.5\n")


def no_rows(tiny, folder):
    (folder / "data.jsonl").unlink()


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (other_rows, "their tokenised data"),
        (other_config, "their config.json"),
        (other_weights, "their base weights"),
        (other_options, "learning_rate"),
        (no_rows, "data.jsonl"),
    ],
)
def test_a_node_whose_copy_differs_is_named_before_training(make_nodes, tiny, change, told):
    nodes = make_nodes(3)
    for name in nodes.addresses:
        shutil.copytree(tiny.model, nodes.local_of(name) / "model")
        shutil.copy(tiny.data, nodes.local_of(name))
        (nodes.local_of(name) / "job.yaml").write_text("learning_rate: 0.001\n")
    change(tiny, nodes.local_of("n3"))
    copies = {"model_name_or_path": "model", "train_file": "data.jsonl", "config": "job.yaml"}
    process = finish(mpirun(nodes, [1, 1, 1], **{name: nodes.local / path for name, path in copies.items()}))
    message = the_error(process)
    assert "rank 2 on n3" in message
    assert told in message
    assert not (nodes.local_of("n1") / "out").exists()


def test_nodes_with_no_network_train_from_what_download_cached(make_nodes, tiny, tmp_path):
    nodes = make_nodes(2)
    with MockHub() as hub:
        commit = hub.serve("owner/tiny", tiny.model)
        for name in nodes.addresses:
            environment = hub.environment(nodes.local_of(name) / "hf")
            assert run("download", env=environment, model_name_or_path="owner/tiny").returncode == 0
    flags = ["-x", f"HF_HOME={nodes.local / 'hf'}", "-x", "HF_HUB_OFFLINE=1"]
    result = result_on(
        nodes, [1, 1], flags=flags, **tiny.options | {"model_name_or_path": "owner/tiny"}, **JOB
    )
    assert result.summary["model_commit"] == commit


def test_doctor_shows_each_node(make_nodes):
    process = finish(mpirun(make_nodes(2), [2, 1], "doctor", output_dir=None, json=True))
    assert process.returncode == 0, process.stderr
    report, _ = json.JSONDecoder().raw_decode(process.stderr, process.stderr.index("{"))
    assert [rank["host"] for rank in report["ranks"]] == ["n1", "n1", "n2"]


def test_bart_large_classifies_dry_on_24_old_cards(make_nodes, tmp_path):
    """V100s need CUDA 12. A T4 takes the same path."""
    card = "v100" if 70 in built_architectures() else "t4"
    config = {**PUBLISHED_SIZES[1].config(), "dropout": 0.1}
    job = make_job(tmp_path, config, rows=192, tokens=256, classifies=True) | {
        "global_batch_size": 96,
        "max_steps": 2,
    }
    del job["output_dir"]
    job |= on_gpu(card, gpus=4, dry=True, trace=tmp_path / "trace")
    summary = result_on(make_nodes(6), [4] * 6, **job, save_strategy="no").summary
    assert summary["options"]["dtype"] == "float16"
    assert summary["peak_memory_bytes"] <= summary["planned_memory_bytes"]
    traces = read_traces(tmp_path / "trace")
    contexts = [
        [(call["name"], call["gpu"]) for call in trace if call["kind"] == "context"] for trace in traces
    ]
    assert contexts == [[(f"n{1 + rank // 4}", rank % 4)] for rank in range(24)]
    assert [len(waits(last_step(trace))) for trace in traces] == [1] * 24
