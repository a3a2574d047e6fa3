"""How far each column moves a row's log-odds from those of the typical row.

The typical row has each number at its training mean and no missing one, and the mean effect of
each category and curve. What a pair or a product adds is shared out by its Shapley values, so a
column at its typical value gets none of it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import combinations

import numpy as np
import pyarrow as pa

from logitlab.base.arrays import Floats, Integers
from logitlab.base.errors import LogitlabError, quoted, suggestion
from logitlab.data.arrow import text_array, to_arrow
from logitlab.data.rows import Rows
from logitlab.model.classifier import Classifier
from logitlab.model.terms import SparseTerms, TermGroup
from logitlab.prediction.frames import label_key

_NO_PUSH = 1e-9  # log-odds that are only an error of rounding

Part = tuple[str | None, Floats]  # a column, or None for the typical row, and its log-odds


class Reasons:
    """The columns that explain each row of a model."""

    def __init__(self, model: Classifier, count: int, toward: object) -> None:
        if model.encoder.curves_and_pairs and not model.fit.effects:
            raise LogitlabError(
                "this model's file doesn't hold the typical row, which reasons need.",
                "Use models/classifier.json.",
            )
        self.model, self.count = model, min(count, len(model.encoder.columns))
        self.toward: int | None = None  # the class that each reason must push towards, if any
        if toward is not None:
            key_of = label_key(model.classes)
            keys, key = list(map(key_of, model.classes)), key_of(str(toward))
            if key not in keys:
                hint = suggestion(str(toward), model.classes)
                raise LogitlabError(f"the model has no class {quoted(toward)}. {hint}")
            self.toward = keys.index(key)

    @property
    def names(self) -> list[str]:
        ranks = range(1, self.count + 1)
        names = [name for rank in ranks for name in (f"reason_{rank}", f"reason_{rank}_log_odds")]
        names += ["other_log_odds", "typical_log_odds"]
        return [*names, "runner_up"] if len(self.model.classes) > 2 else names

    def columns(self, rows: Rows, log_probabilities: Floats) -> list[pa.Array | Floats]:
        """The log-odds are those of `toward`, or else of the positive or the likeliest class.

        Of several classes, they are against the likeliest of the others.
        """
        model, contrast = self.model, None
        if len(model.classes) > 2:
            first, second = np.argsort(-log_probabilities, axis=0, kind="stable")[:2]
            own = first if self.toward is None else np.full(len(rows), self.toward)
            contrast = (own, np.where(own == first, second, first))
        names = [column.name for column in model.encoder.columns]
        places = {name: at for at, name in enumerate([*names, None])}
        totals = np.zeros((len(places), len(rows)))
        for name, log_odds in _Explainer(model, rows, contrast).parts():
            totals[places[name]] += log_odds
        if self.toward == 0 and not contrast:
            totals = -totals
        parts, each_row = totals[:-1].T.copy(), np.arange(len(rows))
        sizes = np.abs(parts) if self.toward is None else np.where(parts > _NO_PUSH, parts, -1)
        texts, columns = text_array([*names, None]), []
        for _ in range(self.count):
            largest = sizes.argmax(axis=1)
            found, part = sizes[each_row, largest] >= 0, parts[each_row, largest]
            named = texts.take(to_arrow(np.where(found, largest, len(names))))
            columns += [named, np.where(found, part, np.nan)]
            sizes[each_row, largest], parts[each_row, largest] = -1, part * ~found
        columns += [parts.sum(axis=1), totals[-1]]
        if contrast:
            columns.append(text_array(model.classes).take(to_arrow(contrast[1])))
        return columns


@dataclass(frozen=True)
class _Explainer:
    model: Classifier
    rows: Rows
    contrast: tuple[Integers, Integers] | None  # each row's two classes, if there are several

    def parts(self) -> Iterator[Part]:
        """Yield parts that add up to each row's log-odds."""
        coefficients = np.array(self.model.coefficients)
        squares = np.array(self.model.squares or np.zeros_like(coefficients))
        yield None, self._own(coefficients[:, 0])
        for group, span in self.model.encoder.groups:
            # A term t = gain·Π + offset adds c·t + q·t², which is a polynomial in the product Π.
            gain, offset = group.rescaling
            linear, square = coefficients[:, span], squares[:, span]
            yield None, self._own(((linear + square * offset) * offset).sum(axis=1))
            yield from self._shared_out(group, gain * (linear + 2 * square * offset), power=1)
            if self.model.squares:
                yield from self._shared_out(group, gain**2 * square, power=2)

    def _shared_out(self, group: TermGroup, coefficients: Floats, power: int) -> Iterator[Part]:
        """Give each column its Shapley value: what it adds, on average over the orders in which
        the group's columns could move from their typical values to the row's."""
        factors, columns = group.factors, group.columns
        actual = [each.values(self.rows) for each in factors]
        typical = self.model.typical_terms(group)
        if power == 2:
            actual = [replace(each, values=each.values**2) for each in actual]
            # Where there are several terms, these are shares of rows, and 1 is its own square.
            typical = [each if len(each) > 1 else each**2 for each in typical]

        @cache
        def log_odds(moved: frozenset[str]) -> Floats:
            table = coefficients.reshape(-1, *map(len, typical))
            terms: list[SparseTerms] = []
            for at in reversed(range(len(factors))):
                if factors[at].name in moved:
                    terms.insert(0, actual[at])
                else:
                    table = np.tensordot(table, typical[at], axes=(at + 1, 0))
            if not terms:
                return self._own(table)
            product = reduce(SparseTerms.times, terms)
            own = self._own(table.reshape(len(table), -1), product.terms)
            return (own * product.values).sum(axis=0)

        yield None, log_odds(frozenset())
        for name in columns:
            others = [each for each in columns if each != name]
            for count in range(len(columns)):
                orders = len(columns) * math.comb(len(others), count)
                for before in map(frozenset, combinations(others, count)):
                    yield name, (log_odds(before | {name}) - log_odds(before)) / orders

    def _own(self, coefficients: Floats, *terms: Integers) -> Floats:
        """Pick the coefficients of each row's own log-odds, from a row of them for each logit."""
        if self.contrast is None:
            return coefficients[0][terms]
        return coefficients[self.contrast[0], *terms] - coefficients[self.contrast[1], *terms]
