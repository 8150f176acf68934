"""report_to: mlflow from the program itself, against a real MLflow server on loopback."""

import socket
import sys
from contextlib import suppress

import pytest
import requests

from tests.cluster.spark_cluster import NO_TELEMETRY
from tests.support.program import run, train
from tests.support.running import Running, free_port, wait_until, with_mishap

SERVER = "import sys; from mlflow.server import app; app.run('127.0.0.1', int(sys.argv[1]))"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow_server"), free_port()
    stores = {
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(folder),
    }
    with Running([sys.executable, "-c", SERVER, port], NO_TELEMETRY | stores) as server:

        def answers():
            assert server.process.poll() is None, server.log
            with suppress(requests.ConnectionError):
                return requests.get(
                    f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get?experiment_id=0"
                ).ok

        wait_until(answers, "MLflow's server", pause=0.2)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def client(address, monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    from mlflow import MlflowClient

    return MlflowClient(address)


@pytest.fixture
def job(address, tiny, request):
    variables = {"MLFLOW_TRACKING_URI": address, "MLFLOW_EXPERIMENT_NAME": f"/é &{request.node.name}"}
    return {**tiny.options, "max_steps": 4, "report_to": "mlflow", "env": variables}


def runs_of(client, job):
    experiment = client.get_experiment_by_name(job["env"]["MLFLOW_EXPERIMENT_NAME"])
    return client.search_runs([experiment.experiment_id])


def curve(client, found, name):
    return sorted({(point.step, point.value) for point in client.get_metric_history(found.info.run_id, name)})


def test_one_run_for_all_ranks_with_the_metrics_and_the_options(client, job, tiny, tmp_path):
    job["env"]["MLFLOW_TAGS"] = '{"team": "a"}'
    result = train(tmp_path, **job, ranks=2, run_name="first", eval_file=tiny.data, eval_steps=2)
    (found,) = runs_of(client, job)
    assert (found.info.status, found.info.run_name, found.data.tags["team"]) == ("FINISHED", "first", "a")
    assert found.data.params["max_steps"] == "4"
    for name, lines in (("loss", result.metrics), ("eval_loss", result.evaluations)):
        assert curve(client, found, name) == [(line["step"], line[name]) for line in lines]


def test_a_resumed_run_goes_on_in_the_same_one(client, job, tmp_path):
    failing = with_mishap(0, 3, "error")
    failing["env"] |= job["env"]
    assert run("train", **job | failing, output_dir=tmp_path, logging_steps=1, save_steps=1).returncode != 0
    assert [found.info.status for found in runs_of(client, job)] == ["FAILED"]
    result = train(tmp_path, **job, resume_from_checkpoint="auto")
    (found,) = runs_of(client, job)
    assert found.info.status == "FINISHED"
    assert curve(client, found, "loss") == [(line["step"], line["loss"]) for line in result.metrics]


@pytest.mark.parametrize("fault", ["no server", "a silent server", "no such experiment", "a file"])
def test_a_trackers_failure_never_stops_training(fault, job, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        job["env"] = {
            "no server": {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_port()}"},
            "a silent server": {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{silent.getsockname()[1]}"},
            "no such experiment": {
                "MLFLOW_TRACKING_URI": job["env"]["MLFLOW_TRACKING_URI"],
                "MLFLOW_EXPERIMENT_ID": "99",
            },
            "a file": {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"},
        }[fault]
        result = train(tmp_path, **job)
    assert (result.summary["status"], len(result.metrics)) == ("completed", 4)
    assert any("warning" in line and "MLflow" in line for line in result.log.splitlines())
