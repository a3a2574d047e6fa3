"""What a run left behind, gathered for the figures and the page."""

import csv
import heapq
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

import numpy as np

from logitlab.base.arrays import Floats
from logitlab.base.files import spreadsheet_text
from logitlab.evaluation.coefficients import REFERENCE, Coefficient, coefficient_rows
from logitlab.evaluation.summary import ModelSummary, Summary
from logitlab.models.classifier import Classifier
from logitlab.polynomial.model import Polynomial, load_curve
from logitlab.storage.model_files import read_model

_MOST_COEFFICIENTS = 600  # keeps the page small; reports/coefficients.csv has them all
_FAMILIES = {"logistic": "", "gda": " GDA", "naive_bayes": " naive Bayes"}


class PlotTable:
    """The numbers of a CSV file under reports/, grouped by its `model` and `class` columns."""

    def __init__(self, path: Path) -> None:
        self._groups: dict[tuple[str, ...], list[list[str]]] = {}
        with path.open(encoding="utf-8", newline="") as file:
            header = next(rows := csv.reader(file))
            keys = len({"model", "class"}.intersection(header))
            for row in rows:
                self._groups.setdefault(tuple(row[:keys]), []).append(row[keys:])
        self._width = len(header) - keys

    def columns(self, *group: str) -> Floats:
        rows = self._groups.get(tuple(map(spreadsheet_text, group)), [])
        return np.array(rows, dtype=float).reshape(-1, self._width).T


@dataclass(frozen=True)
class Findings:
    summary: Summary
    ours: Classifier  # with the run's threshold
    theirs: Classifier
    curve: Polynomial | None
    curve_points: dict[str, list[float]]
    loss: PlotTable
    roc: PlotTable
    precision_recall: PlotTable
    calibration: PlotTable
    thresholds: PlotTable
    is_lesson: bool  # so the report also teaches how the models were fitted

    @classmethod
    def read(cls, root: Path, paths: ModuleType, is_lesson: bool = False) -> "Findings":
        """`paths` is `logitlab.project.paths`, which says where a run's files lie under `root`."""
        return cls(
            summary=Summary.model_validate_json((root / paths.SUMMARY).read_bytes()),
            ours=read_model(root / paths.CLASSIFIER, Classifier),
            theirs=read_model(root / paths.SKLEARN_MODEL, Classifier),
            curve=load_curve(root / paths.POLYNOMIAL_MODEL),
            curve_points=json.loads((root / paths.CURVE_POINTS).read_bytes()),
            loss=PlotTable(root / paths.LOSS),
            roc=PlotTable(root / paths.ROC),
            precision_recall=PlotTable(root / paths.PRECISION_RECALL),
            calibration=PlotTable(root / paths.CALIBRATION),
            thresholds=PlotTable(root / paths.THRESHOLDS),
            is_lesson=is_lesson,
        )

    @property
    def scores(self) -> dict[str, ModelSummary]:
        return {"gd": self.summary.gd, "sklearn": self.summary.sklearn}

    @property
    def titles(self) -> dict[str, str]:
        titles = {"gd": "logitlab", "sklearn": f"scikit-learn{_FAMILIES[self.theirs.family]}"}
        if self.theirs.fit.sampled:
            titles["sklearn"] += " on a sample"
        return {
            model: title if self.scores[model].converged else f"{title} (not converged)"
            for model, title in titles.items()
        }

    @property
    def simulated(self) -> str:
        """A word to put before "rows"."""
        return "simulated " if self.summary.simulated else ""

    @property
    def scored_rows(self) -> str:
        rows = self.summary.rows
        if self.summary.folds:
            return f"{rows.test:,} {self.simulated}rows, held out in {self.summary.folds} folds"
        if rows.test:
            return f"{rows.test:,} {self.simulated}test rows"
        return f"{rows.train:,} {self.simulated}training rows (none held out)"

    @property
    def coefficient_count(self) -> int:
        return len(self.ours.contrasts()[0]) * int(self.ours.encoder.reported.sum())

    @cached_property
    def standard_deviations(self) -> dict[str, float]:
        """The standard deviation of each numeric column, and their product for a product."""
        encoder = self.ours.encoder
        stds = [number.std or 1.0 for number in encoder.numbers]
        stds += [np.prod([stds[at] for at in each.factors]).item() for each in encoder.products]
        return dict(zip(encoder.terms[1:], stds, strict=False))

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        """Ours, in the table's order. Of very many, the clearest."""
        rows = enumerate(row for row in coefficient_rows("gd", self.ours) if row.note != REFERENCE)
        kept = heapq.nlargest(_MOST_COEFFICIENTS, rows, key=lambda pair: self.clarity(pair[1]))
        return [row for _, row in sorted(kept)]

    def clarity(self, row: Coefficient) -> float:
        """Standard errors from zero or, without them, the effect of one standard deviation."""
        unit = row.std_error or 1 / self.standard_deviations.get(row.term, 1)
        return abs(row.estimate or 0) / unit

    def names(self) -> Iterator[str]:
        """All of the users' text that a figure may show."""
        yield from self.summary.classes
        yield from (column.name for column in self.ours.encoder.columns)
        yield from (row.term for row in self.coefficients)
        yield from (self.curve.x, self.curve.y) if self.curve else ()
