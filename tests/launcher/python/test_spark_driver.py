"""What ringtune.spark does without Spark: with workers=0, and before it starts a stage."""

import contextlib
import json
import os
import queue
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ringtune.errors import error_of_run
from ringtune.options import as_flags
from ringtune.process import GuardedProcess, scratch_folder
from ringtune.spark import TrainingError, cluster, train
from ringtune.spark.mpi import OpenMpi, open_mpi_version
from ringtune.spark.node import Node, count_gpus, interface_of
from ringtune.spark.progress import Receiver, Sender
from ringtune.spark.stage import explain, profile_argument
from ringtune.spark.task import check_nodes
from tests.support import program
from tests.support.paths import ROOT
from tests.support.running import wait_until


@pytest.fixture(autouse=True)
def built_program(monkeypatch):
    monkeypatch.setenv("RINGTUNE_PROGRAM", str(program.RINGTUNE))


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def stubborn_program(folder):
    """It ignores SIGTERM, and has a child in a session of its own. Both write down their ids."""
    child = f"setsid sh -c 'echo $$ >>{folder}/ids; echo ready; exec sleep 600' &"
    return script(folder / "program", f'trap "" TERM\necho $$ >{folder}/ids\n{child}\nexec sleep 600')


def survivors(folder):
    ids = (folder / "ids").read_text().split()
    assert len(ids) == 2
    return [pid for pid in ids if Path("/proc", pid).exists()]


def test_it_trains_on_the_driver_and_keywords_override_the_file(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("job.yaml").write_text("max_steps: 9\nlearning_rate: 0.5\nseed: 7\nmax_length: 20\n")
    options = {"max_steps": 2, "learning_rate": 1e-5, "shuffle": False, "max_length": None, "device": "cpu"}
    left_by_a_killed_driver = tmp_path / "out" / "_spark-0123456789abcdef"
    left_by_a_killed_driver.mkdir(parents=True)

    summary = train("job.yaml", output_dir="out", workers=0, **tiny.options, **options)

    assert summary == json.loads((tmp_path / "out" / "summary.json").read_text())
    expected = {**options, "seed": 7}
    assert {name: summary["options"][name] for name in expected} == expected
    assert "step 2/2" in capsys.readouterr().out
    assert not list(tmp_path.glob("out/_spark-*"))


def test_the_programs_refusal_is_raised_with_its_status(tiny, tmp_path):
    with pytest.raises(TrainingError, match=r"(?s)lora_rr is an unknown option.*--max_steps is") as caught:
        train(output_dir=tmp_path, workers=0, lora_rr=4, max_steps="--help", **tiny.options)
    assert caught.value.status == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"workers": -1}, "workers is -1, but must be a whole number"),
        ({"ranks_per_worker": "4"}, "ranks_per_worker is '4'"),
        ({"nproc": 2}, "Pass ranks_per_worker instead"),
        ({"config": "absent.yaml"}, "config: the driver cannot read"),
        ({"train_file": [{"text": "a"}]}, "train_file must be a path, a list of paths or a DataFrame"),
        ({"train_file": "s3://bucket/rows"}, "read it with Spark and pass the DataFrame"),
        ({"output_dir": ""}, "output_dir must be a path"),
        ({"output_dir": "/dev/null/out"}, "output_dir: the driver cannot write"),
        ({"order_by": "id"}, "order_by sorts DataFrames"),
        ({"report_to": ["wandb"]}, "report_to is 'wandb'"),
        ({"report_to": "mlflow"}, "MLflow is not installed"),
        ({"workers": None}, "pyspark is not installed"),
        ({"lora_target_modules": ["q_proj", "--use_peft"]}, "would be read as an option"),
        ({"env": {"RINGTUNE_PROGRAM": "/absent"}}, "cannot start /absent"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, tmp_path, monkeypatch):
    for absent in ("mlflow", "pyspark.sql"):
        monkeypatch.setitem(sys.modules, absent, None)
    with pytest.raises(TrainingError, match=message):
        train(**{"output_dir": tmp_path, "workers": 0, **arguments})


def test_paths_are_those_that_a_worker_can_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "adapter").mkdir()
    files = ["dbfs:/Volumes/a/b", "dbfs:/c", "file:///d", "rows/*.csv"]
    options = {"train_file": files, "adapter": "adapter", "model_name_or_path": "org/name"}
    assert as_flags(options) == [
        *("--train_file", "/Volumes/a/b", "/dbfs/c", "/d", f"{tmp_path}/rows/*.csv"),
        f"--adapter={tmp_path}/adapter",
        "--model_name_or_path=org/name",
    ]


def test_an_interrupt_ends_even_what_resists(tmp_path):
    def interrupt(line):
        raise KeyboardInterrupt

    env = {"RINGTUNE_PROGRAM": stubborn_program(tmp_path)}
    with pytest.raises(KeyboardInterrupt):
        train(output_dir=tmp_path, workers=0, env=env, progress=interrupt)
    assert survivors(tmp_path) == []


def test_nothing_outlives_a_killed_caller(tmp_path):
    (tmp_path / "tmp").mkdir()
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT / "launcher" / "python"),
        "RINGTUNE_PROGRAM": str(stubborn_program(tmp_path)),
        "TMPDIR": str(tmp_path / "tmp"),
    }
    call = [sys.executable, "-c", "from ringtune.spark import train; train(output_dir='out', workers=0)"]
    with subprocess.Popen(call, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == b"ready\n"
        caller.kill()
    wait_until(lambda: not list((tmp_path / "tmp").iterdir()), "the scratch folder to go")
    assert survivors(tmp_path) == []


def test_an_error_keeps_its_lines_and_loses_those_of_mpirun():
    output = f"step 1/9\nringtune: error: 2 faults:\n  a\n  b\n{'-' * 70}\nPrimary job terminated\n"
    assert str(error_of_run(2, output)) == "2 faults:\n  a\n  b"
    assert str(error_of_run(139, "Segmentation fault")).endswith("Its last output:\nSegmentation fault")
    assert "resume_from_checkpoint" in str(error_of_run(75, ""))
    assert "pandas and pyarrow" in str(explain("[PACKAGE_NOT_INSTALLED] Pandas >= 2.0.0 must be installed"))
    assert "init script" in str(explain("...\nModuleNotFoundError: No module named 'ringtune'\n..."))


def test_dynamic_allocation_is_refused_and_a_fixed_size_is_not():
    with pytest.raises(TrainingError, match=r"Set spark\.dynamicAllocation\.enabled to false"):
        cluster.refuse_autoscaling({"spark.dynamicAllocation.enabled": "True"}.get)
    tags = {"clusterScalingType": "fixed_size", "clusterWorkers": "6"}
    fixed = {f"spark.databricks.clusterUsageTags.{name}": value for name, value in tags.items()}
    cluster.refuse_autoscaling(fixed.get)
    assert cluster.promised_workers(fixed.get) == 6


def test_spark_connect_is_refused(tmp_path):
    session = type("SparkSession", (), {"__module__": "pyspark.sql.connect.session"})()
    with pytest.raises(TrainingError, match="dedicated access mode"):
        train(output_dir=tmp_path, spark=session)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (Node("a", "eth0", "10.0.0.2", 1, "4.1.6"), "two of the 2 tasks landed on a"),
        (Node("b", "eth0", "10.0.0.1", 1, "4.1.6"), "two of the 2 tasks landed on b"),
        (Node("b", "eth0", "10.0.0.2", 1, "5.0.8"), "a has Open MPI 4.1.6, and b has 5.0.8"),
    ],
)
def test_nodes_that_cannot_work_together_are_refused(second, message):
    with pytest.raises(TrainingError, match=message):
        check_nodes([Node("a", "eth0", "10.0.0.1", 1, "4.1.6"), second])


def test_another_mpi_is_refused(tmp_path):
    mpich = script(tmp_path / "mpiexec", "echo HYDRA build details:")
    for mpirun, message in ((mpich, "is not Open MPI's"), (tmp_path / "absent", "cannot start")):
        with pytest.raises(TrainingError, match=message):
            open_mpi_version({"RINGTUNE_MPIRUN": str(mpirun)})


def test_a_daemon_of_open_mpi_5_keeps_its_own_node_s_settings(tmp_path):
    mpi = OpenMpi(tmp_path, {"PMIX_MCA_gds": "hash"}, Node("b", "ens5", "10.0.0.2", 1, "5.0.8"))
    mpi.close()
    kept = 'prted --prtemca ess_base_vpid "1" --prtemca prte_hnp_uri "a@0.0;tcp://10.0.0.1:5:24"'
    command = mpi.own_daemon(f'{kept} --prtemca prte_if_include "eth0" --pmixmca gds "^a b"')
    assert command == ["/bin/sh", "-c", kept]
    assert mpi.environment["PRTE_MCA_prte_if_include"] == "ens5"


@pytest.mark.parametrize("starts_a_rank", [True, False])
def test_a_daemon_that_has_ended_is_still_known_to_have_started_a_rank(starts_a_rank, tmp_path):
    """A short job can be over, and its scratch folder gone, between two looks of the task."""
    node = Node("b", "ens5", "10.0.0.2", 1, "5.0.8")
    with scratch_folder() as scratch, contextlib.closing(OpenMpi(scratch, os.environ, node)) as mpi:
        mpi.describe_rank(["true"], tmp_path)
        command = mpi.mpirun_command([node])[-3:] if starts_a_rank else ["true"]
        with contextlib.closing(GuardedProcess(command, mpi.environment, scratch, print)) as daemon:
            assert daemon.wait() == 0
        assert not scratch.exists()
        assert mpi.has_started_a_rank() == starts_a_rank


def test_spark_3_must_be_set_to_give_a_task_all_gpus():
    settings = {"spark.executor.resource.gpu.amount": "4", "spark.task.resource.gpu.amount": "1"}
    with pytest.raises(TrainingError, match=r"Set spark\.task\.resource\.gpu\.amount to 4"):
        profile_argument(settings.get, False, "3.5.2")
    assert profile_argument(settings.get, True, "3.5.2") == {}
    assert profile_argument(dict.fromkeys(settings, "4").get, False, "3.5.2") == {}


def test_gpus_are_counted(tmp_path):
    for visible, count in (("", 0), ("-1", 0), ("3", 1), ("GPU-ab,GPU-cd,-1,2", 2)):
        assert count_gpus({"CUDA_VISIBLE_DEVICES": visible}) == count
    assert count_gpus({"PATH": str(tmp_path)}) == 0
    script(tmp_path / "nvidia-smi", "echo 'GPU 0: A100'; echo '  MIG 1g.5gb Device 0'; echo 'GPU 1: A100'")
    assert count_gpus({"PATH": str(tmp_path)}) == 2


def test_the_interface_is_found_by_its_address():
    assert interface_of("127.0.0.1") == ("lo", "127.0.0.1")
    with pytest.raises(TrainingError, match="Set SPARK_LOCAL_IP"):
        interface_of("127.0.1.1")


def test_only_the_jobs_own_workers_are_heard():
    with contextlib.closing(Receiver("127.0.0.1", "127.0.0.1")) as receiver:
        with socket.create_connection(("127.0.0.1", receiver.invitation.port)) as other:
            other.sendall(b"x" * 32 + b"not ours\n")
            with contextlib.suppress(ConnectionResetError):
                assert other.recv(1) == b""
        with contextlib.closing(Sender(receiver.invitation)) as sender:
            sender.send("ours é")
        assert receiver.lines.get(timeout=120) == "ours é"
    with pytest.raises(queue.Empty):
        receiver.lines.get_nowait()
