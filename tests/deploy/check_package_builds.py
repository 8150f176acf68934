"""`make test-package`: the routes of docs/install.md, each with a whole build and a torch of its own."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.agreement import assert_same_result
from tests.support.paths import ROOT
from tests.support.program import MPI_ENVIRONMENT, MPIRUN, command_line, read_adapter, read_result
from tests.support.tiny import make_tiny

MPICH_ON_LOOPBACK = {"HYDRA_IFACE": "lo", "UCX_TLS": "self,sm", "UCX_NET_DEVICES": "lo"}
# Its links into the checkout are relative, so ccache knows them from one test to the next.
BUILD_FOLDER = {"SKBUILD_BUILD_DIR": "build-wheel"}


@dataclass
class User:
    home: Path
    variables: dict
    account: dict = field(default_factory=dict)

    @property
    def checkout(self):
        return self.home / "ringtune"

    def run(self, *words, folder=None, **variables):
        process = subprocess.run(
            list(map(str, words)),
            cwd=folder or self.home,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **self.account,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def take(self, folder):
        if self.account:
            subprocess.run(["chown", "-R", str(self.account["user"]), folder], check=True)

    def activate(self, prefix):
        self.variables["PATH"] = f"{prefix}/bin:{self.variables['PATH']}"

    def clone(self):
        """The working tree, with what is not committed yet."""
        shutil.rmtree(self.checkout, ignore_errors=True)
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.checkout / name)
        self.take(self.checkout)
        author = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
            self.run("git", *words, folder=self.checkout)

    def pip(self, *words, **variables):
        self.run("python", "-m", "pip", *words, folder=self.checkout, **BUILD_FOLDER | variables)

    def make_environment(self, name):
        self.run(sys.executable, "-m", "venv", self.home / name)
        self.activate(self.home / name)
        self.pip("uninstall", "--yes", "ringtune")

    def check_training(self, mpirun):
        """With the checkout and the build tree gone. Returns the versions."""
        shutil.rmtree(self.checkout)
        self.variables.pop("CONDA_PREFIX", None)
        with tempfile.TemporaryDirectory(dir=self.home) as name:
            folder = Path(name)
            tiny = make_tiny(folder)
            parquet = folder / "data.parquet"
            pq.write_table(pa.Table.from_pylist(tiny.records()), parquet)
            self.take(folder)

            def train(launcher, output_dir, **options):
                options = (
                    tiny.options | {"max_steps": 3, "global_batch_size": 4, "logging_steps": 1} | options
                )
                words = command_line("train", "ringtune", output_dir=folder / output_dir, **options)
                self.run(*launcher, *words, RINGTUNE_CACHE=name)
                return read_result(folder / output_dir)

            alone = train([], "alone")
            for result in (
                train([], "nproc", nproc=2, train_file=parquet),
                train([*mpirun, "-np", 2], "mpi"),
            ):
                assert result.summary["world_size"] == 2
                assert_same_result(result, alone, read_adapter(tiny.adapter))
        prefix = Path(shutil.which("ringtune", path=self.variables["PATH"])).parents[1]
        (program,) = {path.resolve() for path in prefix.glob("lib/**/ringtune/bin/ringtune")}
        folders = self.run("patchelf", "--print-rpath", program).strip().split(":")
        print("RPATH:", folders)
        assert all(name.startswith("$ORIGIN/") or Path(name).is_dir() for name in folders)
        versions = self.run("ringtune", "--version")
        print(versions)
        return versions


@pytest.fixture(scope="module")
def work():
    """RINGTUNE_KEEP_IN names a folder that keeps the environments for the next run."""
    if kept := os.environ.get("RINGTUNE_KEEP_IN"):
        yield Path(kept).resolve()
        return
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def inherited():
    dropped = ("LD_LIBRARY_PATH", "PYTHONPATH", "RINGTUNE_PROGRAM", "TORCH_PYTHON")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | MPI_ENVIRONMENT | MPICH_ON_LOOPBACK


@pytest.fixture
def user(work):
    user = User(work / "own", inherited() | {"RINGTUNE_CUDA_MAJOR": "13"})
    user.clone()
    return user


def test_the_nvcc_from_pypi_needs_no_toolkit(user, tmp_path):
    """The builds below take the machine's own nvcc, if it has one."""
    packages = ["-r", "deploy/requirements-nvcc.txt", "cuda-toolkit[cudart]"]
    user.run(sys.executable, "-m", "pip", "install", "--target", tmp_path, *packages, folder=user.checkout)
    user.activate(sys.prefix)
    settings = [f"-DRINGTUNE_NVCC={tmp_path}/nvidia/cu13/bin/nvcc", f"-DRINGTUNE_PYTHON={sys.executable}"]
    log = user.run("cmake", "--preset", "dev", *settings, folder=user.checkout, LIBRARY_PATH="")
    assert "GPU code for compute capabilities" in log
    user.run("cmake", "--build", "build", "--target", "cuda_kernels", folder=user.checkout)


def test_pip_install(user):
    user.make_environment("pinned")
    user.pip("install", ".[parquet]")
    versions = user.check_training(MPIRUN)
    assert "torch 2.11.0" in versions
    assert "CUDA 13.0" in versions


@pytest.mark.parametrize(("name", "torch"), [("pinned", "torch==2.11.0"), ("newest", "torch")])
def test_a_wheel_for_the_users_own_torch(user, tmp_path, name, torch):
    user.make_environment(name)
    user.pip("install", "--upgrade", torch)
    user.pip("install", "scikit-build-core", "cmake", "ninja", "pyarrow")
    own = user.run("python", "-c", "import torch; print(torch.__version__)")
    user.pip("wheel", "--no-build-isolation", "--no-deps", "--wheel-dir", tmp_path, ".")
    user.pip("install", "--no-index", *tmp_path.glob("*.whl"))
    versions = user.check_training(MPIRUN)
    assert f"torch {own}" in versions
    assert "CUDA none" not in versions


@pytest.fixture
def rootless(work):
    """In the active environment of deploy/environment.yml. Root becomes nobody."""
    micromamba = shutil.which("micromamba") or pytest.skip("needs micromamba")
    home, prefix = work / "user", work / "user/mamba/envs/ringtune"
    roots_own = ("XDG_", "CUDA_", "CCACHE_DIR", "LIBRARY_PATH", "RINGTUNE_CACHE")
    variables = {name: value for name, value in inherited().items() if not name.startswith(roots_own)}
    variables |= {
        "HOME": str(home),
        "PATH": "/usr/bin:/bin",
        "MAMBA_EXE": micromamba,
        "MAMBA_ROOT_PREFIX": str(home / "mamba"),
        "CONDA_PREFIX": str(prefix),
    }
    user = User(home, variables)
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        user.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    if not home.exists():
        home.mkdir()
        user.take(home)
    user.clone()
    assert user.run("id", "-u") != "0\n"
    if not prefix.exists():
        user.run(micromamba, "create", "--yes", "--file", user.checkout / "deploy/environment.yml")
    user.activate(prefix)
    return user


def test_without_root_make_builds_for_cuda_12_with_the_sites_open_mpi(rootless):
    prefix = rootless.home / "installed"
    shutil.rmtree(prefix, ignore_errors=True)
    rootless.run("make", "cuda12", folder=rootless.checkout)
    assert "kArchitectures{70" in (rootless.checkout / "build-cuda12/generated/build_info.h").read_text()
    rootless.run("make", "install", "PRESET=cuda12", f"PREFIX={prefix}", folder=rootless.checkout)
    rootless.variables["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
    versions = rootless.check_training(MPIRUN)
    assert all(name in versions for name in ("torch 2.10.0", "CUDA 12.8", "Open MPI"))


def test_without_root_pip_installs_from_git_for_cuda_12_with_the_sites_mpich(rootless):
    nvcc = ["--name", "ringtune", "--channel", "conda-forge", "cuda-nvcc-impl=12.8"]
    rootless.run(rootless.variables["MAMBA_EXE"], "install", "--yes", *nvcc)
    rootless.pip("uninstall", "--yes", "ringtune")
    rootless.pip(
        "install",
        f"ringtune[parquet] @ git+file://{rootless.checkout}",
        RINGTUNE_CUDA_MAJOR="12",
        CMAKE_ARGS=f"{os.environ.get('CMAKE_ARGS', '')} -DMPI_EXECUTABLE_SUFFIX=.mpich",
    )
    versions = rootless.check_training(["mpiexec.mpich"])
    assert all(name in versions for name in ("torch 2.10.0", "CUDA 12.8", "MPICH"))
