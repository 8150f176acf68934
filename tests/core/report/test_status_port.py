import contextlib
import http.client
import random
import re
import socket
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.program import run, the_error
from tests.support.running import PATIENCE, start, wait_until
from tests.support.tiny import make_tiny

ENDLESS = {"max_steps": 10**8, "logging_steps": 1, "save_strategy": "no"}


def ask(port, path, method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(port):
    families = text_string_to_metric_families(ask(port, "/metrics")[1])
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def listening_addresses(pid):
    """As the kernel writes them."""
    links = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(str(descriptor.readlink()))
    tables = [path.read_text().splitlines() for path in Path(f"/proc/{pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links]


@contextlib.contextmanager
def serving(tiny, folder, **options):
    with start(**tiny.options, **ENDLESS, output_dir=folder, status_port=0, **options) as job:
        job.wait_for("step 3/")
        yield job, int(re.search(r"Status: http://127\.0\.0\.1:(\d+)/", job.log)[1])


def assert_trains_on(port):
    steps = scrape(port)["ringtune_steps_total"]
    wait_until(lambda: scrape(port)["ringtune_steps_total"] > steps + 2, "more steps")


def test_serves_metrics_and_the_report_and_nothing_else(tiny, tmp_path):
    with serving(tiny, tmp_path, ranks=2, eval_file=tiny.data, eval_steps=2) as (job, port):
        found = scrape(port)
        assert found["ringtune_status running"] == 1
        assert found["ringtune_planned_steps"] == 10**8
        for name in ("tokens_total", "tokens_per_second", "eval_loss", "rank_compute_seconds_total 1"):
            assert found[f"ringtune_{name}"] > 0
        job.wait_for(f"  loss {found['ringtune_loss']:.4f} ")
        assert 'id="eval_loss"' in ask(port, "/?again")[1]
        assert ask(port, "/report.html", "HEAD") == (200, "")
        assert ask(port, "/metrics", "POST")[0] == 405
        assert ask(port, "/metrics", "GET(")[0] == 400
        assert {ask(port, path)[0] for path in ("/summary.json", "/../model/config.json")} == {404}


def test_serves_the_metrics_of_regression(tmp_path):
    tiny = make_tiny(tmp_path, task="regression")
    with serving(tiny, tmp_path / "out", eval_file=tiny.data, eval_steps=2) as (_, port):
        found = scrape(port)
    assert 0 < found["ringtune_eval_mse"] == found["ringtune_eval_loss"]
    assert all(0 < abs(found[f"ringtune_eval_{name}"]) <= 1 for name in ("pearson", "spearman"))


def test_slow_and_garbled_clients_stall_nothing(tiny, tmp_path):
    chance = random.Random(0)
    requests = [b"", b"GET / HT", b"GET / HTTP/1.1\r\n\r\n", b"\r\n\r\n", b"GET /" + b"a" * 50_000]
    requests += [chance.randbytes(300) + b"\r\n\r\n" for _ in range(5)]
    with serving(tiny, tmp_path) as (job, port), contextlib.ExitStack() as clients:
        assert listening_addresses(job.process.pid) == [f"0100007F:{port:04X}"]
        # None of them reads.
        for request in 20 * requests:
            client = clients.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            client.connect(("127.0.0.1", port))
            with contextlib.suppress(ConnectionError):
                client.sendall(request)
        assert_trains_on(port)
        assert len(list(Path(f"/proc/{job.process.pid}/fd").iterdir())) < 60

        silent = clients.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
        assert silent.recv(1) == b"", "it is hung up on in the end"
        assert_trains_on(port)


def test_is_off_by_default(tiny, tmp_path):
    with start(**tiny.options, **ENDLESS, output_dir=tmp_path) as job:
        job.wait_for("step 1/")
        assert listening_addresses(job.process.pid) == []


@pytest.mark.parametrize(("host", "blamed"), [("localhost", "status_port"), ("no address", "status_host")])
def test_a_place_that_cannot_be_had_is_refused_before_loading(host, blamed, tiny, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        process = run(
            "train", **tiny.options, output_dir=tmp_path, status_port=port, status_host=host, ranks=2
        )
    assert the_error(process).startswith(f"{blamed}: cannot listen")
    assert "Plan:" not in process.stderr
