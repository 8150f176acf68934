"""Turns Python values into the program's flags. The program alone knows the options, and judges them."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from ringtune.errors import TrainingError

DATA_OPTIONS = ("train_file", "eval_file", "predict_file")
# These may also be a name on the Hub, a word such as "auto", or a template's text.
_SOMETIMES_PATHS = ("model_name_or_path", "adapter", "resume_from_checkpoint", "chat_template")
_MOUNTS = {"dbfs:/Volumes/": "/Volumes/", "dbfs:/": "/dbfs/", "file:": ""}
_URI = re.compile(r"[a-z][a-z0-9+.-]*://")


def local_path(name: str, value: object) -> Path:
    """Absolute, since the workers have other working folders than the driver."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        kinds = "a path, a list of paths or a DataFrame" if name in DATA_OPTIONS else "a path"
        raise TrainingError(f"{name} must be {kinds}, and is {type(value).__name__} {value!r:.60}.")
    text = os.fspath(value)
    for scheme, mount in _MOUNTS.items():
        if text.startswith(scheme):
            return Path("/", mount.strip("/"), text.removeprefix(scheme).lstrip("/"))
    if _URI.match(text):
        advice = ", or read it with Spark and pass the DataFrame" if name in DATA_OPTIONS else ""
        raise TrainingError(f"{name}: {text} is not in the file system. Use a path in a volume{advice}.")
    return Path(text).expanduser().absolute()


def _with_absolute_paths(name: str, value: object) -> object:
    if name in DATA_OPTIONS and isinstance(value, list | tuple):
        return [local_path(name, item) for item in value]
    if name in (*DATA_OPTIONS, "cache_dir", "logging_dir") and value is not None:
        return local_path(name, value)
    if name in _SOMETIMES_PATHS and isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        if text.startswith(tuple(_MOUNTS)) or os.access(text, os.F_OK):
            return local_path(name, value)
    return value


def _word(value: object) -> str:
    if value is None or isinstance(value, bool | dict):
        return json.dumps(value)
    return str(value)


def _flag(name: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple):
        # Joined, so that no text can pass for another flag.
        return [f"--{name}={_word(value)}"]
    words = [_word(item) for item in value]
    for word in words:
        if word.startswith("-"):
            raise TrainingError(f"{name}: {word} would be read as an option. Put this list in a config file.")
    return [f"--{name}", *(words or ["null"])]


def as_flags(options: Mapping[str, object]) -> list[str]:
    return [
        word for name, value in options.items() for word in _flag(name, _with_absolute_paths(name, value))
    ]


def wants_cpu(options: Mapping[str, object]) -> bool:
    return options.get("device") == "cpu" or options.get("use_cpu") is True
