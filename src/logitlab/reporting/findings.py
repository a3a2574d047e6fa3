"""What a run found, and its conclusion in sentences."""

import csv
import heapq
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Self

import numpy as np

from logitlab.base import paths
from logitlab.base.arrays import Floats
from logitlab.base.errors import counted
from logitlab.base.files import spreadsheet_text
from logitlab.base.records import read_model
from logitlab.base.settings import ROW_ORDER, SplitSettings
from logitlab.evaluation.coefficients import (
    PART,
    REFERENCE,
    Coefficient,
    EffectRow,
    coefficient_rows,
)
from logitlab.evaluation.intervals import Estimate
from logitlab.evaluation.metrics import Performance
from logitlab.evaluation.segments import Segment
from logitlab.evaluation.summary import Summary
from logitlab.evaluation.tables import ReportTable
from logitlab.model.classifier import Classifier
from logitlab.polynomial.model import Polynomial, load_curve
from logitlab.reporting.numerals import count, number, percent

LEFT_OUT = "left out"  # the shape of an effect that is zero
_MOST_EFFECTS = 30  # each may have a figure; reports/effects.csv has them all
_MOST_COEFFICIENTS = 600  # keeps the page small; reports/coefficients.csv has them all
_TABLES = (paths.EFFECTS, paths.ROC, paths.PRECISION_RECALL, paths.CALIBRATION, paths.THRESHOLDS)
_FAMILIES = {"logistic": "", "gda": " GDA", "naive_bayes": " naive Bayes"}
_RARE_SHARE = 1 / 3  # below this, never predicting a class is already a flattering accuracy
_TILES = {  # by the rare class
    None: ("accuracy", "auc", "log_loss"),
    0: ("specificity", "auc", "log_loss"),
    1: ("recall", "precision", "top_precision", "auc"),
}
_GUESSING_CHECK = "no_better_than_guessing"


@dataclass(frozen=True)
class Scoresheet:
    """How models did on some labelled rows: all that a page's sections on performance show."""

    model: Classifier  # the one that the page is about
    scored_rows: str  # such as "300 rows of new.csv"
    scores: Mapping[str, Performance]  # by each model's name in the tables; `model` comes first
    titles: Mapping[str, str]  # by the same names
    guessing: Mapping[str, Estimate]
    segments: Sequence[Segment]
    tables: Mapping[Path, ReportTable]  # from `plot_tables`

    @property
    def name(self) -> str:
        return next(iter(self.scores))

    @property
    def ours(self) -> Performance:
        return self.scores[self.name]

    @property
    def is_binary(self) -> bool:
        return len(self.model.classes) == 2

    @property
    def class_shares(self) -> list[float]:
        actual = np.sum(self.ours.confusion, axis=1)
        return list(actual / actual.sum())

    @property
    def rare_class(self) -> int | None:
        """The class that accuracy would overlook, if there are two and one is rare."""
        shares = self.class_shares
        return int(np.argmin(shares)) if self.is_binary and 0 < min(shares) < _RARE_SHARE else None

    @property
    def misses_most(self) -> bool:
        rare, confusion = self.rare_class, self.ours.confusion
        return rare is not None and confusion[rare][rare] < sum(confusion[rare]) / 2

    @property
    def tiles(self) -> list[str]:
        """The metrics that head the page."""
        return [name for name in (*_TILES[self.rare_class], "cost") if name in self.ours.metrics]

    @property
    def gains(self) -> list[Floats]:
        """Each tenth's rows and rates, and the shares of all rows and all positives so far.

        The riskiest tenth comes first. There are none unless some rows are positive.
        """
        predicted, observed, *_, rows = self.tables[paths.CALIBRATION].columns(self.name)[:, ::-1]
        if not observed.any():
            return []
        depth, caught = (each.cumsum() / each.sum() for each in (rows, rows * observed))
        return list(np.column_stack([rows, predicted, observed, depth, caught]))

    @property
    def calibration(self) -> str:
        """Say in words what the calibration figure shows."""
        predicted, observed, low, high, _ = self.tables[paths.CALIBRATION].columns(self.name)
        inside = np.count_nonzero((low <= predicted) & (predicted <= high))
        at = np.abs(predicted - observed).argmax()
        return (
            f"The predicted rate lies within the interval of the observed one in {inside} of "
            f"{counted(len(predicted), 'group')}. The widest gap is where the model predicts "
            f"{percent(predicted[at])}, and {percent(observed[at])} is observed."
        )

    @property
    def stops(self) -> list[list[float]]:
        """Thresholds with their confusion matrices, the model's own threshold among them."""
        own = self.model.threshold
        stops = [
            each for each in self.tables[paths.THRESHOLDS].columns().T.tolist() if each[0] != own
        ]
        return sorted([*stops, [own, *np.ravel(self.ours.confusion).tolist()]])

    def outcome(self) -> list[str]:
        """Return the main figures in sentences, as plain text."""
        rare, metrics = self.rare_class, self.ours.metrics
        first, *rest = self._accuracy() if rare is None else self._caught(rare)
        at = f", at a threshold of {self.model.threshold:.3g}" if self.is_binary else ""
        sentences = [f"On {self.scored_rows}{at}, {first}", *rest]
        if "cost" in metrics:
            ours, guess = (number(each["cost"].value) for each in (metrics, self.guessing))
            sentences.append(f"Its mistakes cost {ours} a row; the best guess costs {guess}.")
        return sentences

    def event(self, label: int = 1) -> str:
        """Name a class with its target, since a class such as 1 says nothing alone."""
        return f"{self.model.target} is “{self.model.classes[label]}”"

    def _accuracy(self) -> Iterator[str]:
        ours, guess = (each["accuracy"].value or 0 for each in (self.ours.metrics, self.guessing))
        yield f"it picks the right class {percent(ours)} of the time."
        yield f"Always guessing the commonest class gets {percent(guess)}."
        confusion = np.array(self.ours.confusion)
        right, actual = confusion.diagonal(), confusion.sum(axis=1)
        at = min(np.flatnonzero(actual), key=lambda at: right[at] / actual[at])
        if right[at] == actual[at]:
            yield "It makes no mistake."
        else:
            found = f"{count(right[at])} of {count(actual[at])}"
            yield f"Its weakest class is “{self.model.classes[at]}”, of which it finds {found}."

    def _caught(self, rare: int) -> Iterator[str]:
        own, others = self.ours.confusion[rare], self.ours.confusion[1 - rare]
        caught = f"{count(own[rare])} of the {count(sum(own))}"
        alarms = "1 false alarm" if others[rare] == 1 else f"{count(others[rare])} false alarms"
        yield f"it catches {caught} where {self.event(rare)}, with {alarms}."
        if rare == 1 and (top := self.ours.metrics["top_precision"].value) is not None:
            yield (
                f"In the tenth that it ranks highest, {self.event()} for {percent(top)}, against "
                f"{percent(self.class_shares[1])} of all rows."
            )
        if rare == 1 and self.misses_most:
            yield "A lower threshold would catch more, with more false alarms."


@dataclass(frozen=True)
class Findings:
    summary: Summary
    ours: Classifier  # with the run's threshold
    theirs: Classifier
    losses: list[float]  # of our fit, at each iteration
    tables: dict[Path, ReportTable]  # the effects, and those of `plot_tables`
    curve: Polynomial | None = None
    curve_points: dict[str, list[float]] = field(default_factory=dict)
    is_lesson: bool = False  # so the report also teaches how the models were fitted

    @classmethod
    def read(cls, root: Path, is_lesson: bool = False) -> Self:
        """Gather a run from the files that its stages wrote."""
        summary = Summary.model_validate_json((root / paths.SUMMARY).read_bytes())
        ours = read_model(root / paths.CLASSIFIER, Classifier)
        theirs = read_model(root / paths.SKLEARN_MODEL, Classifier)
        losses = _read_csv(root / paths.LOSS).columns()[1].tolist()
        tables = {path: _read_csv(root / path) for path in _TABLES}
        curve = load_curve(root / paths.POLYNOMIAL_MODEL)
        points = json.loads((root / paths.CURVE_POINTS).read_bytes())
        return cls(summary, ours, theirs, losses, tables, curve, points, is_lesson)

    @cached_property
    def sheet(self) -> Scoresheet:
        """Outside a lesson, scikit-learn's model is left out if it is the same as ours."""
        summary, theirs = self.summary, self.theirs
        scores = {"gd": summary.gd, "sklearn": summary.sklearn}
        is_same = theirs.family == "logistic" and theirs.fit.settings == self.ours.fit.settings
        if is_same and not self.is_lesson:
            del scores["sklearn"]
        sampled = " on a sample" if theirs.fit.sampled else ""
        names = {"gd": "logitlab", "sklearn": f"scikit-learn{_FAMILIES[theirs.family]}{sampled}"}
        titles = {
            model: names[model] if each.converged else f"{names[model]} (not converged)"
            for model, each in scores.items()
        }
        guessing, rows = summary.baseline.metrics, summary.scored_rows
        return Scoresheet(self.ours, rows, scores, titles, guessing, summary.segments, self.tables)

    @property
    def simulated(self) -> str:
        """The word to put before "rows", if there is one."""
        return "simulated " if self.summary.simulated else ""

    @cached_property
    def effects(self) -> list[EffectRow]:
        columns = (*self.ours.encoder.shapes, *self.ours.fit.left_out)
        names = {spelling: name for name in columns for spelling in (spreadsheet_text(name), name)}
        rows = self.tables[paths.EFFECTS].rows
        return [EffectRow(names[name], shape, float(size)) for name, shape, size, *_ in rows]

    @property
    def leading_effects(self) -> list[EffectRow]:
        used = (row for row in self.effects if row.shape != LEFT_OUT or row.effect in self.partners)
        return list(used)[:_MOST_EFFECTS]

    @cached_property
    def partners(self) -> dict[str, list[str]]:
        """For each column that is in a pair, the columns that it is paired with."""
        found = defaultdict(list)
        for pair in self.ours.encoder.interactions:
            for name, other in (pair.columns, pair.columns[::-1]):
                found[name].append(other)
        return dict(found)

    @property
    def useless(self) -> dict[str, bool]:
        """For each left-out column, whether the rows show an effect, allowing for its terms."""
        found = {}
        for name, shape, *_ in self.effects:
            if shape == LEFT_OUT and name not in self.partners:
                tests = [row.p_value for row in self.column_terms[name] if row.p_value is not None]
                found[name] = bool(tests) and min(tests) * len(tests) < 0.05
        return found

    @property
    def split_note(self) -> str | None:
        """Say which rows the split keeps together. `use` finds people and series by itself."""
        split = self.ours.trained_on.split if self.ours.trained_on else SplitSettings()
        if split.time:
            order = "the file's order" if split.time == ROW_ORDER else f"“{split.time}”"
            return (
                f"The rows are taken to be a series in {order}, so the split holds out later ones."
            )
        if not split.group:
            return None
        names = ", ".join(f"“{name}”" for name in split.shared or [str(split.group)])
        return (
            f"Rows with the same {names} are taken to be of one person or thing, so the split "
            "keeps them together."
        )

    @cached_property
    def terms(self) -> list[Coefficient]:
        """Every term of our model, for one class after another."""
        return list(coefficient_rows("gd", self.ours))

    @cached_property
    def readable_terms(self) -> list[Coefficient]:
        """All terms but those of learnt curves and pairs, which mean nothing one by one."""
        return [row for row in self.terms if row.note not in (REFERENCE, PART)]

    @cached_property
    def column_terms(self) -> dict[str, list[Coefficient]]:
        """The terms of each column, those that the model left out included."""
        left_out, found = self.ours.fit.left_out_terms, defaultdict(list)
        keys = self.ours.encoder.term_keys + (left_out.term_keys[1:] if left_out else [])
        for (name, _), row in zip(cycle(keys), self.terms):
            found[name].append(row)
        return found

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """The readable terms in their order, or the clearest of them if there are very many."""
        encoder = self.ours.encoder
        stds = {number.column.name: number.std or 1.0 for number in encoder.numbers}

        def clarity(at: int) -> float:
            """Return the z score or, without one, the effect of one standard deviation."""
            row = self.readable_terms[at]
            return abs(row.unshrunk or row.estimate or 0) / (
                row.std_error or 1 / stds.get(row.term, 1)
            )

        kept = heapq.nlargest(_MOST_COEFFICIENTS, range(len(self.readable_terms)), key=clarity)
        return [self.readable_terms[at] for at in sorted(kept)]

    def names(self) -> Iterator[str]:
        """Yield all of the user's text that a figure may show."""
        encoder, leading = self.ours.encoder, {row.effect for row in self.leading_effects}
        leading |= self.partners.keys()
        yield from (self.summary.target, *self.summary.classes)
        yield from (column.name for column in encoder.columns)
        for category in encoder.categories:
            if category.column.name in leading:
                yield from (*category.levels, category.reference or "")
        yield from (self.curve.x, self.curve.y) if self.curve else ()


def conclusion(found: Findings) -> list[str]:
    """Return a judgement of the model, and then the figures behind it, as plain text."""
    return [_judgement(found.summary, found.sheet), *found.sheet.outcome()]


def _judgement(summary: Summary, sheet: Scoresheet) -> str:
    severe = [check.name for check in summary.fired if check.severity == "severe"]
    if doubts := [name.replace("_", " ") for name in severe if name != _GUESSING_CHECK]:
        return f"Don't rely on this model yet: the checks found {' and '.join(doubts)}."
    if not summary.rows.test:
        return "No rows were held out, so expect worse on new ones than these figures say."
    if severe or summary.gd.metrics["auc"].value is None:
        return "These rows don't show that the model is better than guessing."
    if sheet.misses_most:
        return (
            "The model ranks rows better than guessing, but at its threshold it misses most of "
            f"those where {sheet.event(sheet.rare_class or 0)}."
        )
    return "The model is clearly better than guessing."


def _read_csv(path: Path) -> ReportTable:
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return ReportTable(header, list(rows))
