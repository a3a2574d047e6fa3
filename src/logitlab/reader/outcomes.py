"""The outcome of each row: its class, and how many cases it stands for by weight or trials."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from logitlab.base import limits
from logitlab.base.arrays import Floats, Mask
from logitlab.base.errors import LogitlabError, listed, quoted, suggestion
from logitlab.data.arrow import text_array, to_arrow, to_floats, to_numpy, unchunked
from logitlab.data.expressions import spelled
from logitlab.data.names import LEVEL_KEYS, Lookup, choose_matching, match_key, natural_key
from logitlab.data.rows import Rows
from logitlab.data.schema import FEW_LEVELS, Column, Schema, WeightKind
from logitlab.data.table_file import read_back
from logitlab.reader.cells import CellBlock, Cells, Typed
from logitlab.reader.roles import Roles

_YES = {"1", "true", "t", "yes", "y", "positive", "pos", "+", "ja", "oui", "si", "sí", "是", "да"}
_NO = {"0", "-1", "false", "f", "no", "n", "negative", "neg", "-", "nein", "non", "否", "нет"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_MOST_NUMBERED_CLASSES = 30
_MOST_CASES = 10**15  # a float64 adds whole numbers exactly up to here
_OUTCOMES = ("1", "0")  # the classes of a success and of a failure
_FEWEST_ROWS = 4  # a two-by-two table
_MOST_GRID_ROWS = 100_000  # larger tables aren't looked at, so they cost nothing
_FILLED_SHARE = 0.8  # of all combinations, because those without a case are often left out


class Labels:
    """Counts the classes as their rows pass, in the order in which they first appear."""

    def __init__(self, place: str, declared: bool) -> None:
        self._place = place  # `customers.csv: the target "Churn"`
        self._declared = declared  # the user has said that its numbers are classes
        self._counts: Counter[str] = Counter()

    @property
    def rows(self) -> int:
        return self._counts.total()

    def unify(self, labels: pa.DictionaryArray, has_blanks: bool) -> pa.DictionaryArray:
        """Give each class one spelling: the commonest in the block where it first appeared."""
        written = labels.dictionary.to_pylist()
        counts = np.bincount(to_numpy(labels.indices), minlength=len(written))
        spellings = [*self._counts, *written, *([""] if has_blanks else [])]
        key = LEVEL_KEYS[choose_matching(spellings, self._declared)]
        known: dict[str, str] = {}
        for name in list(self._counts):
            # In a sorted file, `no` and `No` are two classes only until `yes` appears.
            if (first := known.setdefault(key(name), name)) != name:
                self._counts[first] += self._counts.pop(name)
        for index in np.argsort(-counts, kind="stable"):
            known.setdefault(key(written[index]), written[index])
        spelled = [known[key(label)] for label in written]
        for label, count in zip(spelled, counts.tolist(), strict=True):
            if count:
                self._counts[label] += count
        if len(self._counts) > limits.CLASSES:
            self._refuse_quantity()
            raise LogitlabError(
                f"{self._place} has over {limits.CLASSES} classes, which is the limit.",
                "Check {data.target}, or merge classes.",
            )
        merged = text_array(spelled).dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            merged.indices.take(labels.indices), merged.dictionary
        )

    def classes(self, positive: str | None) -> list[str]:
        """Return the classes in order. Of two, the positive one is second."""
        names = list(self._counts)
        if len(names) < 2:
            found = f"only the class {listed(names)}" if names else "no values"
            raise LogitlabError(
                f"{self._place} has {found}, and two classes are needed.",
                "Check {data.target}. If a class is spelled like a missing value, such as NA, "
                "list the target in {data.categorical}.",
            )
        self._refuse_quantity()
        if len(names) == 2:
            chosen = self._usual_positive() if positive is None else self.find(positive, "positive")
            return sorted(names, key=lambda name: name == chosen)
        if positive is not None:
            raise LogitlabError(
                f"{self._place} has {len(names)} classes, {listed(names)},",
                "but {data.positive} is for two. Leave it empty, or fix the labels.",
            )
        if all(map(_NUMBER.fullmatch, names)):
            return sorted(names, key=float)
        return sorted(names, key=natural_key)

    def find(self, name: str, setting: str) -> str:
        lookup = Lookup(self._counts)
        # YAML reads the class 01 as 1.
        padded = (each for each in self._counts if name.isdigit() and each.lstrip("0") == name)
        if found := lookup(name) or lookup(re.sub(r"\.0+$", "", name)) or next(padded, None):
            return found
        hint = suggestion(name, self._counts)
        raise LogitlabError(
            f"{self._place} has no class {quoted(name)}. {hint}", f"Set {{data.{setting}}}."
        )

    def _usual_positive(self) -> str:
        keys = {match_key(name): name for name in self._counts}
        yes = [key for key in keys if key in _YES]
        # A lone letter is an answer only beside its opposite: T and N, or Y and X, may be types.
        if len(yes) == 1 and (len(yes[0]) > 1 or not yes[0].isalpha() or _NO & keys.keys()):
            return keys[yes[0]]
        return min(self._counts, key=self._counts.__getitem__)

    def _refuse_quantity(self) -> None:
        names = list(self._counts)
        numbers = [name for name in names if _NUMBER.fullmatch(name)]
        if self._declared or len(names) <= 2 or len(numbers) < 0.9 * len(names):
            return
        most = 10 if any("." in name for name in numbers) else _MOST_NUMBERED_CLASSES
        if len(names) > min(most, self.rows / 2):
            raise LogitlabError(
                f"{self._place} looks like a quantity: it holds {len(names)} or more different "
                "numbers.",
                "To fit a curve to it, set {polyfit.path}, {polyfit.x} and {polyfit.y}. If they "
                "count successes, set {data.trials}. If they are classes, list the target in "
                "{data.categorical}.",
            )


def check_roles(roles: Roles | Schema, block: CellBlock, typed: Typed) -> Typed:
    """Refuse an impossible weight, count or time, with its line. Return the columns unchanged."""
    block = replace(block, cells={**typed, **block.cells})  # a derived column was never written
    if roles.weight:
        cells, weights = Cells(block, roles.weight), to_floats(typed[roles.weight])
        if roles.has_trials:
            target, successes = Cells(block, roles.target), to_floats(typed[roles.target])
            remedy = "Fix it, or check {data.trials}: with it, the target counts the successes."
            _check_counts(target, successes, remedy)
            _check_counts(cells, weights, remedy)
            target.refuse(successes > weights, f"is more than {quoted(roles.weight)}.", remedy)
        remedy = "Give each row a number of 0 or more, or unset {data.weight}."
        cells.refuse(~(weights >= 0), "is no weight.", remedy)
        if roles.weight_kind == "count":
            _check_counts(cells, weights, "Fix it, or set {data.weight_kind} to sampling.")
    if roles.time:
        remedy = "Give each row one, or choose another {split.time}."
        times = to_floats(typed[roles.time])
        Cells(block, roles.time).refuse(np.isnan(times), "is no time.", remedy)
    return typed


def split_trials(typed: Typed, target: str, trials: str) -> Typed:
    """Split each row into one of successes and one of failures, with counts for trials."""
    successes = to_floats(typed[target])
    counts = np.column_stack([successes, to_floats(typed[trials]) - successes])
    rows, outcomes = np.nonzero(counts)
    labels = pa.DictionaryArray.from_arrays(
        to_arrow(outcomes.astype(np.int32)), text_array(_OUTCOMES)
    )
    split = {name: column.take(to_arrow(rows)) for name, column in typed.items()}
    return split | {target: labels, trials: to_arrow(counts[rows, outcomes])}


def weight_kind(table: Path, roles: Roles) -> WeightKind | None:
    """Return the kind of the weights. It changes the intervals, so a doubt is an error."""
    if (name := roles.weight) is None:
        return None
    weights = (to_floats(unchunked(each[name])) for each in read_back(table, [name]))
    if roles.weight_kind == "count" and sum(each.sum() for each in weights) > _MOST_CASES:
        raise LogitlabError(
            f"{quoted(name)} adds up to over {_MOST_CASES:,} cases, which is the limit.",
            "Check that it holds counts.",
        )
    if roles.weight_kind is None and all((each == np.floor(each)).all() for each in weights):
        raise LogitlabError(
            f"{quoted(name)} holds whole numbers, which may be counts or sampling weights.",
            "Set {data.weight_kind} to count if a row stands for that many identical cases, or to "
            "sampling if it is one case of a survey.",
        )
    return roles.weight_kind or "sampling"


def refuse_count_table(
    table: Path, title: str, size: int, roles: Roles, features: Sequence[Column]
) -> None:
    """Refuse a table of counts that the settings would read as one case a row.

    Cases repeat some combinations of levels and miss others, whereas counts have each of them once.
    A column that the user has chosen is not taken for the counts. The table has `size` rows.
    """
    target, names = roles.target, [each.name for each in features if not each.derivation]
    # Each column at least doubles the grid.
    could_be_grid = 2 <= len(names) <= math.log2(_MOST_GRID_ROWS)
    if roles.weight or not (could_be_grid and _FEWEST_ROWS <= size <= _MOST_GRID_ROWS):
        return
    rows = Rows.unlabelled(pa.concat_tables(read_back(table, [target, *names])))
    values = {name: levels.codes for name, levels in rows.levels.items()} | dict(rows.numbers)
    sizes = {name: len(np.unique(column)) for name, column in values.items()}
    classes = rows.levels[target]
    numbers = [float(name) if name.isdecimal() else np.nan for name in classes.names]
    successes = np.array(numbers)[classes.codes]
    may_count = target not in roles.categorical and sizes[target] > 2 and _is_count(successes).all()

    def is_grid(axes: list[str]) -> bool:
        if not _FILLED_SHARE <= len(rows) / math.prod(sizes[name] for name in axes) <= 1:
            return False
        return len(np.unique(np.column_stack([values[n] for n in axes]), axis=0)) == len(rows)

    dates = [column.name for column in features if column.kind == "date"]
    trials: dict[str, Floats] = {}  # by the setting that would give them
    for name, counts in rows.numbers.items():
        others = [other for other in names if other != name]
        if name in dates or name in roles.chosen or not _is_count(counts).all():
            continue
        if min(sizes[other] for other in others) > FEW_LEVELS:  # matched pairs, or measurements
            continue
        if sizes[name] > 2 and is_grid([*others, target]):
            raise LogitlabError(
                f"{title} looks like a table of counts: it has each combination of "
                f"{listed([*others, target])} once, beside the whole numbers of {quoted(name)}.",
                "Name that column in {data.weight}, and set {data.weight_kind} to count. If it is "
                "a feature, list it in {data.numeric}.",
            )
        if may_count and is_grid(others):
            if (counts >= successes).all():
                trials[name] = counts
            else:
                trials[f"{spelled(target)} + {spelled(name)}"] = successes + counts
    if trials:
        # Doses may be whole numbers too, but trials are the more even.
        likeliest = min(trials, key=lambda name: trials[name].std() / trials[name].mean())
        raise LogitlabError(
            f"{title} looks like a table of counts: {quoted(target)} may count the successes "
            f"out of {quoted(likeliest)}, for each combination of the other columns.",
            "Give the trials in {data.trials}. If the target's numbers are classes, list it in "
            "{data.categorical}.",
        )


def _check_counts(cells: Cells, counts: Floats, remedy: str) -> None:
    cells.refuse(~_is_count(counts), "is no count: a whole number of 0 or more.", remedy)
    cells.refuse(counts > _MOST_CASES, f"is over {_MOST_CASES:,}, the limit of a count.", remedy)


def _is_count(values: Floats) -> Mask:
    return (values >= 0) & (values == np.floor(values))
