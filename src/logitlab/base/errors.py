"""Messages for users: the one kind of error, how a program ends on it, and helpers for wording."""

import gc
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import NoReturn

# The start of a setting's key -> its name outside params.yaml, such as a command's option.
Naming = Mapping[str, str]

_SETTING = re.compile(r"\{([\w.]+)([^}]*)\}")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # a wide model makes many objects, but no garbage
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # a shell's statuses for SIGINT and SIGPIPE


@dataclass(frozen=True)
class Message:
    """A fact, and what to do about it.

    The remedy holds no users' text, and has its settings in braces: "Set {data.read.decimal}."
    Words after the key, as in "{data.target in params.yaml}", go when the setting is renamed.
    """

    fact: str
    remedy: str = ""

    def worded(self, naming: Naming | None = None) -> str:
        def name(setting: re.Match[str]) -> str:
            for start, other in (naming or {}).items():
                if setting[1].startswith(start):
                    return other + setting[1].removeprefix(start)
            return setting[1] + setting[2]

        return f"{self.fact} {_SETTING.sub(name, self.remedy)}".strip()


class LogitlabError(ValueError):
    """A fault that the user can fix. `Message` says how to write its cause and its remedy."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.message = Message(cause, remedy)
        self.naming: Naming = {}

    def __str__(self) -> str:
        return self.message.worded(self.naming)

    @property
    def needs_params(self) -> bool:
        """Tell whether the remedy names a setting that only params.yaml offers."""
        settings = _SETTING.findall(self.message.remedy)
        return any(not key.startswith(tuple(self.naming)) for key, _ in settings)

    def extended(self, before: str = "", after: str = "") -> "LogitlabError":
        """Return this error with words added before its cause and after its remedy."""
        error = LogitlabError(before + self.message.fact, f"{self.message.remedy} {after}".strip())
        error.naming = self.naming
        return error


@contextmanager
def naming_settings(naming: Naming) -> Iterator[None]:
    """Make errors from the block name settings as the caller's interface does, as in --target."""
    try:
        yield
    except LogitlabError as error:
        error.naming = {**naming, **error.naming}
        raise


def quoted(text: object) -> str:
    """Quote a user's text, and escape control characters so that a message stays one line."""
    return json.dumps(str(text), ensure_ascii=False)


def listed(names: Iterable[object], most: int = 8) -> str:
    shown = [quoted(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the nearest choice or, where none is near, with all choices."""
    known = list(choices)
    near = get_close_matches(name, known, n=1)
    return f"Did you mean {quoted(near[0])}?" if near else f"There are: {listed(known)}."


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, such as `1 row` or `1,200 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,.0f} {noun}s"


def run(main: Callable[[], int | None]) -> NoReturn:
    """Run a stage or a command, ending any foreseeable failure with one line and no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.freeze()  # or the collector would walk every imported module, again and again
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        status = main()
        gc.freeze()
        sys.stdout.flush()  # now, so that a failure gets one of the messages below
        sys.exit(status)
    except LogitlabError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_BROKEN_PIPE)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
    except MemoryError:
        sys.exit("error: out of memory. Set LOGITLAB_MEMORY to less, such as 1GB.")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(_INTERRUPTED)
