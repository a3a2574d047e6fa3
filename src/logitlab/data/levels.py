"""Which spellings in a column are one level."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Literal
from unicodedata import normalize

Matching = Literal["loose", "exact", "boolean"]

REMEMBERED_KEYS = 4096  # keys of spellings, which come again in each column, block and fold

TRUTH = {
    **dict.fromkeys(("true", "yes", "1", "t", "y"), True),
    **dict.fromkeys(("false", "no", "0", "f", "n"), False),
}


@lru_cache(REMEMBERED_KEYS)
def exact_key(text: str) -> str:
    return " ".join(normalize("NFKC", text).split())


@lru_cache(REMEMBERED_KEYS)
def match_key(text: str) -> str:
    """Names, labels and levels are the same when these keys are: case and spacing don't count."""
    return exact_key(text).casefold()


def boolean_key(text: str) -> str:
    key = match_key(text)
    return str(TRUTH.get(key, key))


LEVEL_KEYS: dict[Matching, Callable[[str], str]] = {
    "loose": match_key,
    "exact": exact_key,
    "boolean": boolean_key,
}


def class_key(classes: Collection[str]) -> Callable[[str], str]:
    """Labels match these classes whatever their case, unless case tells two of them apart."""
    return match_key if len(set(map(match_key, classes))) == len(classes) else exact_key


def choose_matching(spellings: Collection[str], declared: bool) -> Matching:
    """Case tells levels apart in a declared column, and where nothing else does: AA, Aa and aa."""
    exact = set(map(exact_key, spellings)) - {""}
    loose = {key.casefold() for key in exact}
    one_level = len(loose) == 1 and "" not in spellings  # x and X among blanks are both ticks
    if len(loose) < len(exact) and (declared or one_level):
        return "exact"
    if _are_answers(loose):
        merges = len(set(map(boolean_key, loose))) < len(loose)
        return "loose" if declared and merges else "boolean"
    return "loose"


def _are_answers(keys: set[str]) -> bool:
    """Yes and no, perhaps beside words such as `unsure`, but not beside other letters or digits."""
    letters = {key for key in keys if len(key) == 1} - {"0", "1"}
    one_pair = letters <= {"y", "n"} or letters <= {"t", "f"}
    if not one_pair or any(map(str.isdigit, keys - TRUTH.keys())):
        return False
    return keys <= TRUTH.keys() or len({TRUTH[key] for key in keys & TRUTH.keys()}) == 2
