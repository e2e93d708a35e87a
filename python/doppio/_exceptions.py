"""Exceptions that pass through the library on their way to the caller."""

import traceback


def in_one_line(error: BaseException) -> str:
    """For a message that stands for it, such as the checker's report."""
    text = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    if frames:
        text += f" ({frames[-1].filename}:{frames[-1].lineno})"
    return text.encode(errors="backslashreplace").decode()


def add_note(error: BaseException, note: str) -> None:
    """As the method of that name, which Python 3.10 lacks."""
    vars(error).setdefault("__notes__", []).append(note)
