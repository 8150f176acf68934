"""The files of deploy/databricks, as far as they can be tried without a workspace."""

import importlib.metadata
import json
import os
import re
import shlex
import subprocess
import sys
import venv
import zipfile

import pytest
import yaml
from databricks.bundles.jobs import DataSecurityMode, Job

from tests.support.paths import ROOT
from tests.support.program import RINGTUNE

FOLDER = ROOT / "deploy" / "databricks"


def resolved_jobs(target="dev"):
    """With the references filled in, as the CLI does. An unknown one is a KeyError."""
    bundle = yaml.safe_load((FOLDER / "databricks.yml").read_text())
    (synced,) = bundle["sync"]["paths"]
    values = {
        f"var.{name}": about.get("default", "/Volumes/a/b/c") for name, about in bundle["variables"].items()
    }
    for name, value in bundle["targets"][target].get("variables", {}).items():
        assert name in bundle["variables"]
        values[f"var.{name}"] = value
    values |= {
        "workspace.file_path": (FOLDER / synced).resolve(),
        "workspace.current_user.userName": "someone",
    }
    text = re.sub(r"\$\{(.*?)\}", lambda match: str(values[match[1]]), json.dumps(bundle["resources"]))
    return json.loads(text)["jobs"]


def test_databricks_own_types_accept_the_jobs_and_would_refuse_a_typo():
    jobs = resolved_jobs()
    for job in map(Job.from_dict, jobs.values()):
        cluster = job.tasks[0].new_cluster
        assert cluster.spark_version == "17.3.x-gpu-ml-scala2.13"
        assert cluster.data_security_mode == DataSecurityMode.SINGLE_USER
        assert cluster.autoscale is None

    jobs["train"]["tasks"][0]["new_cluster"]["num_worker"] = 2
    with pytest.raises(ValueError, match="num_worker"):
        Job.from_dict(jobs["train"])


@pytest.mark.parametrize(
    ("target", "worker"), [("azure", "Standard_NC64as_T4_v3"), ("azure_v100", "Standard_NC24s_v3")]
)
def test_azure_s_targets_use_only_azure_s_machines(target, worker):
    build, train = (Job.from_dict(job).tasks[0].new_cluster for job in resolved_jobs(target).values())
    assert train.node_type_id == worker
    assert build.node_type_id == train.driver_node_type_id
    assert build.node_type_id.startswith("Standard_NC")


def test_the_jobs_fit_their_files_and_each_other():
    jobs = {name: Job.from_dict(job) for name, job in resolved_jobs().items()}
    build, train = jobs["build"].tasks[0].spark_python_task, jobs["train"].tasks[0]

    assert (FOLDER / build.python_file).is_file()
    assert build.parameters == [str(ROOT), train.new_cluster.spark_env_vars["RINGTUNE_WHEELS"]]
    assert train.new_cluster.init_scripts[0].volumes.destination == f"{build.parameters[1]}/init.sh"
    notebook = (FOLDER / train.notebook_task.notebook_path).read_text()
    assert notebook.startswith("# Databricks notebook source\n")
    widgets = set(re.findall(r'widgets\.text\("(\w+)"', notebook))
    assert widgets == {parameter.name for parameter in jobs["train"].parameters}


def make_wheel(folder, name, version, files, *metadata):
    info = f"{name}-{version}.dist-info"
    about = {
        f"{info}/METADATA": "\n".join(
            ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
        ),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in {**files, **about}.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            wheel.writestr(entry, text)


def run_init_script(folder, **variables):
    """With an apt-get that only writes down its arguments, and a pip that knows only `folder`."""
    (folder / "apt-get").write_text('#!/bin/sh\necho "$@" >>"$0.log"\n')
    (folder / "apt-get").chmod(0o755)
    environment = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(folder),
        "RINGTUNE_PREFIX": str(folder / "prefix"),
        **{name: str(value) for name, value in variables.items()},
    }
    return subprocess.run([FOLDER / "init.sh"], cwd=folder, env=environment, capture_output=True, text=True)


def test_the_init_script_installs_beside_the_runtimes_torch(tmp_path):
    """The wheels hold our Python files, a script that starts the built program, and an empty torch."""
    package = ROOT / "launcher" / "python"
    files = {str(path.relative_to(package)): path.read_text() for path in package.rglob("*.py")}
    files["ringtune/bin/ringtune"] = f'#!/bin/sh\nexec {shlex.quote(str(RINGTUNE))} "$@"\n'
    files["ringtune/bin/built_for.json"] = '{"torch": "2.10.0", "cuda": null}'
    make_wheel(tmp_path, "ringtune", "1", files, "Requires-Dist: torch==2.10.0", "Provides-Extra: parquet")
    make_wheel(
        tmp_path, "torch", "2.10.0", {"torch/__init__.py": "", "torch/version.py": "__version__ = '2.10.0'"}
    )
    venv.create(tmp_path / "runtime")
    python = tmp_path / "runtime" / "bin" / "python"
    (packages,) = (tmp_path / "runtime").glob("lib/*/site-packages")
    (packages / "pip").symlink_to(importlib.metadata.distribution("pip").locate_file("pip"))
    (packages / "torch").mkdir()
    (packages / "torch" / "__init__.py").write_text("__version__ = 'its own'")

    process = run_init_script(tmp_path, RINGTUNE_WHEELS=tmp_path, RINGTUNE_RUNTIME_PYTHON=python)

    assert process.returncode == 0, process.stderr
    assert "Open MPI" in process.stdout
    assert "openmpi-bin" in (tmp_path / "apt-get.log").read_text()
    check = "import ringtune.spark, torch; print(torch.__version__)"
    assert subprocess.check_output([python, "-I", "-c", check], text=True) == "its own\n"


def test_the_init_script_says_what_it_lacks(tmp_path):
    for variables, message in (
        ({}, "RINGTUNE_WHEELS is not set"),
        ({"RINGTUNE_WHEELS": tmp_path}, "holds 0"),
    ):
        process = run_init_script(tmp_path, **variables)
        assert (process.returncode, message in process.stderr) == (1, True)
    assert not (tmp_path / "apt-get.log").exists()


def test_the_build_job_leaves_one_wheel_and_the_init_script(tmp_path):
    """Stand-ins for setup.sh and the Makefile compile nothing."""
    source, wheels = tmp_path / "source", tmp_path / "wheels"
    for folder in (source / "deploy" / "databricks", wheels):
        folder.mkdir(parents=True)
    (source / "deploy" / "setup.sh").write_text("#!/bin/sh\n")
    (source / "deploy" / "databricks" / "init.sh").write_text("the script")
    (source / "Makefile").write_text(
        "wheel:\n\tmkdir dist; echo $$RINGTUNE_CUDA_MAJOR >dist/ringtune-2.whl\n"
    )
    (wheels / "ringtune-1.whl").touch()

    subprocess.run([sys.executable, FOLDER / "build_wheel.py", tmp_path / "source", wheels], check=True)

    assert {wheel.name: wheel.read_text() for wheel in wheels.iterdir()} == {
        "ringtune-2.whl": "12\n",
        "init.sh": "the script",
    }
