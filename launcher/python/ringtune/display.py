"""Shows a run to a person: in a notebook with a bar and the report, and elsewhere as the program's lines."""

import contextlib
import html
import importlib
import re
import sys
from pathlib import Path
from typing import Any

_STEP = re.compile(r"step (\d+)/(\d+)")


class Display:
    def __init__(self) -> None:
        ipython = sys.modules.get("IPython")  # a notebook has imported it
        self._is_notebook = hasattr(ipython and ipython.get_ipython(), "kernel")
        self._bar: Any = None

    def __call__(self, line: str) -> None:
        # The next command to type is no use to a Python caller, and may name a temporary file.
        if line.startswith("Next: "):
            return
        if not self._is_notebook:
            print(line, file=sys.stderr, flush=True)
        elif step := _STEP.match(line):
            bar = f'<progress value="{step[1]}" max="{step[2]}"></progress> {html.escape(line)}'
            self._bar = self._show(bar, self._bar)
        else:
            print(line, flush=True)

    def show_report(self, output_dir: Path) -> None:
        if not self._is_notebook:
            return
        # The program has warned if it could not write one.
        with contextlib.suppress(OSError):
            page = html.escape((output_dir / "report.html").read_text("utf-8"))
            self._show(
                f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 640px; border: 0"></iframe>'
            )

    @staticmethod
    def _show(markup: str, place: Any = None) -> Any:
        display = importlib.import_module("IPython.display").display
        handle = place or display({"text/html": ""}, raw=True, display_id=True)
        handle.update({"text/html": markup}, raw=True)
        return handle
