"""What `logitlab.fit` returns."""

import json
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from logitlab.base import paths
from logitlab.base.records import save_model
from logitlab.base.settings import Params
from logitlab.data.dataset import Dataset
from logitlab.data.schema import describe_columns, describe_table
from logitlab.evaluation.assessment import Assessment
from logitlab.evaluation.summary import Summary, describe_run, rounded
from logitlab.evaluation.tables import ReportTable
from logitlab.model.classifier import Classifier
from logitlab.prediction.answers import TableClassifier
from logitlab.reporting.findings import Findings, conclusion

_SHOWN_EFFECTS = 10
_CHOSEN_SECTIONS = ("split", "model")  # those of params.yaml in which `use` chooses settings


@dataclass(frozen=True, repr=False)
class FitResult:
    params: Params  # all settings, as params.yaml would hold them
    _found: Assessment
    _theirs: Classifier  # scikit-learn's
    _losses: list[float]
    _dataset: Dataset
    _folder: TemporaryDirectory[str]  # holds the dataset while the result lives

    @cached_property
    def _findings(self) -> Findings:
        """The run is rounded as its files would be, to give the pipeline's report."""
        run = self._found
        summary = Summary.model_validate(rounded(run.summary.model_dump()))
        tables = {paths.EFFECTS: run.effects, **run.plots}
        tables = {path: ReportTable(t.header, rounded(t.rows)) for path, t in tables.items()}
        return Findings(summary, run.classifier, self._theirs, self._losses, tables)

    @property
    def summary(self) -> Summary:
        """What a project writes to reports/summary.json."""
        return self._found.summary

    @property
    def notes(self) -> list[str]:
        """What `use` and `train_gd` print: what was read, guessed, chosen and fitted."""
        return [*self._overview, *describe_columns(self._dataset.schema)]

    @property
    def _overview(self) -> list[str]:
        """The notes without a line for each column, which a wide table has too many of to show."""
        defaults, used = Params(data=self.params.data).model_dump(), self.params.model_dump()
        settings = [
            f"{section}.{key}: {json.dumps(value, ensure_ascii=False)}"
            for section in _CHOSEN_SECTIONS
            for key, value in used[section].items()
            if value != defaults[section][key]
        ]
        return [*describe_table(self._dataset.schema), *settings, self.model.fit.describe()]

    @property
    def model(self) -> TableClassifier:
        """The fitted model, as `load_model` would return it."""
        return TableClassifier(**dict(self._found.classifier))

    @property
    def metrics(self) -> pd.DataFrame:
        """The held-out metrics, with 95% intervals and what guessing gets."""
        guessing = self.summary.baseline.metrics
        rows = {
            name: (each.value, each.low, each.high, guessing.get(name) and guessing[name].value)
            for name, each in self.summary.gd.metrics.items()
        }
        columns = ["value", "low", "high", "guessing"]
        return pd.DataFrame.from_dict(rows, "index", float, columns).rename_axis("metric")

    @property
    def coefficients(self) -> pd.DataFrame:
        """Our model's rows of a project's reports/coefficients.csv."""
        table = _frame(self._found.coefficients)
        return table[table.pop("model") == "gd"]

    @property
    def effects(self) -> pd.DataFrame:
        """What a project writes to reports/effects.csv."""
        return _frame(self._found.effects)

    @property
    def checks(self) -> pd.DataFrame:
        return pd.DataFrame(check.model_dump() for check in self.summary.checks)

    def save(self, path: str | Path) -> None:
        """Write a model file, for `load_model` and for the commands' `--model`."""
        save_model(self._found.classifier, Path(path).expanduser())

    def report(self, path: str | Path) -> None:
        """Write the pipeline's report, as one HTML file."""
        from logitlab.reporting.report import write_report  # matplotlib is slow to import

        write_report(self._findings, self._dataset, Path(path).expanduser())

    def __repr__(self) -> str:
        return "\n".join([*self._overview, *describe_run(self.summary)])

    def _repr_html_(self) -> str:
        effects = self.effects.dropna(axis=1, how="all").head(_SHOWN_EFFECTS)
        tables = (self.metrics.dropna(subset="value"), effects.set_index("effect"))
        return "".join(
            [
                *(f"<p>{escape(sentence)}</p>" for sentence in conclusion(self._findings)),
                *(table.to_html(float_format="{:.3f}".format, na_rep="") for table in tables),
                f"<p><small>{'<br>'.join(map(escape, self._overview))}</small></p>",
            ]
        )


def _frame(table: ReportTable) -> pd.DataFrame:
    return pd.DataFrame(list(table.rows), columns=list(table.header))
