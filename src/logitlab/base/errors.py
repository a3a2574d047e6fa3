"""The one kind of error that users see, and how a program ends on it."""

import gc
import io
import json
import os
import sys
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import NoReturn


class LogitlabError(ValueError):
    """A fault that the user can mend. The message names the place, the cause and the way out."""


def quoted(text: object) -> str:
    """Users' text in quotes, with control characters escaped so that a message stays one line."""
    return json.dumps(str(text), ensure_ascii=False)


def listed(names: Iterable[object], most: int = 8) -> str:
    shown = [quoted(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest choice or, where none is near, with the choices."""
    known = list(choices)
    near = get_close_matches(name, known, n=1)
    return f"Did you mean {quoted(near[0])}?" if near else f"There are: {listed(known)}."


def run(main: Callable[[], int | None]) -> NoReturn:
    """Run a stage or a command, ending any foreseeable failure with one line and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.freeze()  # or the collector would walk every imported module, again and again
    try:
        status = main()
        gc.freeze()
        sys.stdout.flush()  # here, where a failure is still ours to word
        sys.exit(status)
    except LogitlabError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
    except MemoryError:
        sys.exit("error: out of memory. Set LOGITLAB_MEMORY to less, such as 1GB.")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
