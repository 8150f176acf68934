"""What a failed run raises, and how its message is found in the program's output."""

import re

ERROR_MARK = "ringtune: error: "
STOPPED = 75
# After a failure, mpirun adds banners and lines that start with [host:pid].
_MPIRUN_LINE = re.compile(r"^(-{20,}|\[\S+:\d+\])", re.MULTILINE)
_LINES_TO_QUOTE = 15


class TrainingError(RuntimeError):
    """The run could not start, or did not finish.

    `status` is the program's exit status, or None if the cause lay outside the program.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def last_words(output: str) -> str:
    lines = output.strip().splitlines()[-_LINES_TO_QUOTE:]
    return "\n".join(["Its last output:", *lines]) if lines else "It printed nothing."


def error_of_run(status: int, output: str) -> TrainingError:
    _, mark, rest = output.partition(ERROR_MARK)
    if mark:
        message = _MPIRUN_LINE.split(rest.partition(ERROR_MARK)[0])[0].strip()
    elif status == STOPPED:
        message = 'A signal stopped the run. To go on, call again with resume_from_checkpoint="auto".'
    else:
        message = f"The run ended with status {status}, and no rank said why. {last_words(output)}"
    return TrainingError(message, status)
