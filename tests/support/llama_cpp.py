"""llama.cpp's own server, on loopback."""

import json
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support.running import Running, free_port, wait_until

SERVER = Path(sys.prefix) / "llama.cpp/bin/llama-server"
needs_llama_cpp = pytest.mark.skipif(not SERVER.exists(), reason="no llama.cpp: run deploy/setup.sh --llama")
# Keys and values in float32, as the references have them.
FLAGS = "--offline --no-warmup --no-webui --fit off --parallel 1 --threads 1 -fa off -ctk f32 -ctv f32"


class Client:
    def __init__(self, port):
        self._address = f"http://127.0.0.1:{port}"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(self, path, **request):
        with self._opener.open(
            f"{self._address}/{path}", json.dumps(request).encode() if request else None
        ) as answer:
            return json.load(answer)

    def ids(self, text):
        return self.ask("tokenize", content=text, add_special=True, parse_special=True)["tokens"]

    def log_probabilities(self, ids, vocabulary):
        """Of the next token. The one that is drawn is a letter, which the server can always print."""
        answer = self.ask(
            "completion",
            prompt=ids,
            n_predict=1,
            n_probs=vocabulary,
            cache_prompt=False,
            grammar='root ::= "a"',
        )
        found = {
            entry["id"]: entry["logprob"] for entry in answer["completion_probabilities"][0]["top_logprobs"]
        }
        return np.array([found[token] for token in range(vocabulary)])


@contextmanager
def serving(model, *flags):
    port = free_port()
    client = Client(port)
    with Running(
        [SERVER, "-m", model, "--host", "127.0.0.1", "--port", port, *FLAGS.split(), *flags]
    ) as server:

        def is_ready():
            assert server.process.poll() is None, server.log[-1500:]
            with suppress(OSError):
                return client.ask("health")

        wait_until(is_ready, "llama.cpp", pause=0.05)
        yield client
