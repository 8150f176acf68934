import gc
import os

import pytest

# bitsandbytes would compile its CPU fallbacks for each shape.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Its threads spin while they wait, and no test gives numpy a large product.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("tests.support")

# The tier of `make check`: the libraries through their probes, and a few whole runs of each main kind.
FAST = (
    "tests/test_layout.py",
    "tests/kernels/",
    "tests/core/chat/",
    "tests/core/data/",
    "tests/core/hub/",
    "tests/core/metrics/",
    "tests/core/options/",
    "tests/core/text/",
    "tests/core/checkpoint/test_token_rules_1.py",
    "tests/core/train/test_step_budget.py",
    "tests/launcher/test_commands.py",
    "tests/models/test_llama.py",
)
# The slowest of those, which go through published templates and chats.
NOT_FAST = ("tests/core/data/test_published_templates.py", "tests/core/data/test_chats.py::test_real_chats")
# These take longest or mostly wait. They start first, so that no core is idle at the end.
LONG = (
    "tests/distributed/",
    "tests/simulated_gpu/",
    "tests/models/",
    "tests/core/memory/",
    "tests/launcher/",
)
# These start the program afresh each time: they test its start, its processes or its repeatability.
NOT_FORKED = (
    "tests/cluster/",
    "tests/core/train/test_same_result.py",
    "tests/deploy/",
    "tests/distributed/",
    "tests/gpu_kit/",
    "tests/launcher/test_commands.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*map(item.nodeid.startswith, LONG), True].index(True))
    for item in items:
        if item.nodeid.startswith(FAST) and not item.nodeid.startswith(NOT_FAST):
            item.add_marker("fast")


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Trainer often collects garbage, and would walk through all imported modules each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def fork_server(request):
    from tests.support import program

    forks = not request.node.nodeid.startswith(NOT_FORKED) and not os.environ.get("RINGTUNE_EXHAUSTIVE")
    group = os.environ.get("PYTEST_XDIST_TESTRUNUID", str(os.getpid()))
    program.fork_server_group = group if forks else None


@pytest.fixture(scope="session", autouse=True)
def private_token_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Shared, so a test that changes its files takes `own_tiny`."""
    from tests.support.tiny import make_tiny

    return make_tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def own_tiny(tmp_path):
    from tests.support.tiny import make_tiny

    return make_tiny(tmp_path)
