"""What changed between two runs: params, table, coefficients and shapes, from committed files."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from pydantic import Field

from logitlab.base.errors import counted, listed, quoted
from logitlab.base.records import Record
from logitlab.base.settings import ROW_ORDER
from logitlab.compare.results import Results
from logitlab.compare.unseen_rows import key_column
from logitlab.data.fingerprint import SKETCH_ERROR, Fingerprint, sketch_distance
from logitlab.model.classifier import Classifier
from logitlab.model.encoder import Encoder

_STANDARD_ERRORS = 3  # of a sketch, within which no turnover of rows is reported
_MOST_NAMED = 8
_SHOWN_COEFFICIENTS = 5
_LEAST_MOVE = 0.005  # in log-odds for each standard deviation
# Two models' training rows differ in a column if its mean moved by this many standard deviations,
# or if those are in this ratio. Both are more than another sample of 100 rows would show.
_MOVED_MEAN, _MOVED_SCALE = 0.5, 2


class Move(Record):
    of_class: str
    term: str
    before: float | None  # None where that run has no such term
    after: float | None


class DataChange(Record):
    rows_before: int
    rows_after: int
    # Estimates, for a table with one row for each id, if it both gained and lost some.
    rows_added: int | None = None
    rows_gone: int | None = None
    class_shares: dict[str, tuple[float, float]]  # among the training rows, before and after
    columns_added: list[str] = Field(default_factory=list)
    columns_gone: list[str] = Field(default_factory=list)
    columns_changed: dict[str, str] = Field(default_factory=dict)  # column -> how

    def describe(self) -> Iterator[str]:
        difference = self.rows_after - self.rows_before
        rows = f"Rows: {self.rows_before:,} → {self.rows_after:,}"
        if self.rows_gone:
            yield f"{rows}, with about {self.rows_added:,} added and {self.rows_gone:,} gone."
        elif difference:
            yield f"{rows}, so {abs(difference):,} {'more' if difference > 0 else 'fewer'}."
        shares = [
            f"{quoted(name)} {before:.1%} → {after:.1%}"
            for name, (before, after) in self.class_shares.items()
            if f"{before:.1%}" != f"{after:.1%}"
        ]
        if shares:
            yield f"Class shares: {', '.join(shares[:_MOST_NAMED])}."
        for event, names in (("added", self.columns_added), ("gone", self.columns_gone)):
            if names:
                yield f"Columns {event}: {listed(names)}."
        by_change: dict[str, list[str]] = {}
        for name, change in self.columns_changed.items():
            by_change.setdefault(change, []).append(name)
        for change, names in list(by_change.items())[:_MOST_NAMED]:
            yield f"In {listed(names)}, {change}."


def data_change(earlier: Results, later: Results) -> DataChange | None:
    """Return how the table changed, or None if nothing shows a change."""
    before, after = earlier.model, later.model
    old_columns, new_columns = (side.summary.get("columns", {}) for side in (earlier, later))
    old, new = before.trained_on, after.trained_on
    if old is None or new is None:
        return None
    added, gone = _turnover(old, new)
    same_rows = old.rows == new.rows and not gone
    edited = _edited_columns(old, new) if same_rows else {}
    columns_added = [name for name in new_columns if name not in old_columns]
    columns_gone = [name for name in old_columns if name not in new_columns]
    if same_rows and not (edited or columns_added or columns_gone):
        return None
    changes = _changed_columns(before.encoder, after.encoder)
    moved = {name: how for name, how in changes if name in edited or not same_rows}
    was, now = (dict(zip(m.classes, m.fit.class_shares, strict=True)) for m in (before, after))
    return DataChange(
        rows_before=old.rows,
        rows_after=new.rows,
        rows_added=added,
        rows_gone=gone,
        class_shares={name: (was.get(name, 0), now.get(name, 0)) for name in was | now},
        columns_added=columns_added,
        columns_gone=columns_gone,
        columns_changed=edited | moved,
    )


def changed_params(before: dict[str, Any], after: dict[str, Any]) -> dict[str, dict[str, Any]]:
    old, new = _flattened(before), _flattened(after)
    return {
        key: {"before": old.get(key), "after": new.get(key)}
        for key in old | new
        if old.get(key) != new.get(key)
    }


def moved_coefficients(before: Classifier, after: Classifier) -> list[Move]:
    """Return the largest moves, by their effect on the log-odds, so that units don't decide."""
    if before.contrasts()[0] != after.contrasts()[0]:
        return []
    old, new = _estimates(before), _estimates(after)
    deviations = {n.column.name: n.std for n in (*before.encoder.numbers, *after.encoder.numbers)}
    curved = {each.column.name for each in (*before.encoder.splines, *after.encoder.splines)}
    sizes = {
        key: abs(new.get(key, 0) - old.get(key, 0)) * deviations.get(key[1], 1)
        for key in old | new
        if key[1] not in curved
    }
    largest = sorted(sizes, key=lambda key: -sizes[key])[:_SHOWN_COEFFICIENTS]
    return [
        Move(of_class=key[0], term=key[1], before=old.get(key), after=new.get(key))
        for key in largest
        if sizes[key] >= _LEAST_MOVE
    ]


def shapes_only_in(model: Classifier, other: Classifier) -> list[str]:
    """Name the model's curves and pairs that the other lacks."""

    def shapes(of: Classifier) -> list[str]:
        curves = [f"the curve of {quoted(each.name)}" for each in of.encoder.splines]
        pairs = (sorted(each.columns) for each in of.encoder.interactions)
        return curves + [f"the pair of {quoted(one)} and {quoted(two)}" for one, two in pairs]

    known = set(shapes(other))
    return [shape for shape in shapes(model) if shape not in known]


def _changed_columns(before: Encoder, after: Encoder) -> Iterator[tuple[str, str]]:
    """Yield each column whose training rows differ between two models, and how they differ."""
    moments = {each.column.name: (each.mean, each.std) for each in before.numeric}
    for number in after.numeric:
        mean, std = moments.get(number.column.name, (number.mean, number.std))
        smaller, larger = sorted([std, number.std])
        if abs(number.mean - mean) > _MOVED_MEAN * larger or larger > _MOVED_SCALE * smaller:
            means, stds = f"{mean:.4g} to {number.mean:.4g}", f"{std:.4g} to {number.std:.4g}"
            change = f"the mean went from {means} and the standard deviation from {stds}"
            yield number.column.name, change
    levels = {each.column.name: set(each.codes) for each in before.categories}
    for category in after.categories:
        name, now = category.column.name, set(category.codes) - {""}
        if (was := levels.get(name, now) - {""}) != now:
            gained = counted(len(now - was), "level")
            yield name, f"the model gained {gained} and lost {len(was - now)}"
    kinds = {column.name: column.kind for column in before.columns}
    for column in after.columns:
        if (kind := kinds.get(column.name, column.kind)) != column.kind:
            yield column.name, f"a {kind} became a {column.kind}"


def _turnover(old: Fingerprint, new: Fingerprint) -> tuple[int | None, int | None]:
    """Estimate how many ids came and how many went, if the sketches show both."""
    has_same_ids = old.split.group and key_column(old) == key_column(new)
    if not (has_same_ids and old.sketches and new.sketches):
        return None, None
    noise = 1 + _STANDARD_ERRORS * SKETCH_ERROR
    if sketch_distance(old.sketches.keys) > noise * old.rows:
        return None, None  # ids repeat, and the distance counts their squares
    growth, both = new.rows - old.rows, sketch_distance(old.sketches.keys, new.sketches.keys)
    if both <= noise * abs(growth):
        return None, None
    gone = min(round((both - growth) / 2), old.rows)
    return gone + growth, gone


def _edited_columns(old: Fingerprint, new: Fingerprint) -> dict[str, str]:
    if key_column(old) != key_column(new):
        return {}
    is_keyed = key_column(new) not in (None, ROW_ORDER)
    change = "values have changed" if is_keyed else "values or their order have changed"
    before, after = old.contents, new.contents
    return {name: change for name in before if after.get(name, before[name]) != before[name]}


def _estimates(model: Classifier) -> dict[tuple[str, str], float]:
    """Leave out the intercepts and the knots, which move whenever a slope does."""
    classes, terms = model.contrasts()[0], model.encoder.terms[1:]
    slopes = np.ndenumerate(model.estimates()[:, 1 : model.encoder.plain_terms])
    return {(classes[row], terms[at]): float(value) for (row, at), value in slopes}


def _flattened(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in section.items():
        is_section = isinstance(value, Mapping)
        flat |= _flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat
