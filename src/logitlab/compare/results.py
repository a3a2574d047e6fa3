"""What a run's committed files say about its models, and a table on which they can be scored."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from logitlab.base import paths
from logitlab.base.errors import LogitlabError
from logitlab.base.migrations import migrated_summary
from logitlab.base.records import parse_model
from logitlab.base.settings import MEANINGS, Costs, Params, ReadSettings, validate_params
from logitlab.compare.runs import Run
from logitlab.data.fingerprint import Fingerprint
from logitlab.data.names import class_key, match_key
from logitlab.data.schema import Column, Schema, raw_columns
from logitlab.data.splitting import TEST
from logitlab.evaluation.checks import CHECK_SEVERITIES
from logitlab.evaluation.intervals import Estimate
from logitlab.evaluation.summary import Check
from logitlab.model.classifier import Classifier
from logitlab.polynomial.model import Polynomial, parse_curve

LEAK = "target_leak"

TableFile = tuple[Path, Schema]


@dataclass(frozen=True, eq=False)
class Results:
    run: Run

    @property
    def has_model(self) -> bool:
        return bool(self.run.read(paths.CLASSIFIER))

    @cached_property
    def model(self) -> Classifier:
        if not (text := self.run.read(paths.CLASSIFIER)):
            raise LogitlabError(f"{self.run.name} has no {paths.CLASSIFIER}. Run `dvc repro`")
        return parse_model(text, f"{paths.CLASSIFIER} of {self.run.name}", Classifier)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return migrated_summary(self.run.json(paths.SUMMARY), CHECK_SEVERITIES)

    @property
    def fingerprint(self) -> Fingerprint:
        if not ((found := self.model.trained_on) and (found.digests or found.sketches)):
            raise LogitlabError(f"the model of {self.run.name} has no record of its training rows")
        return found

    @cached_property
    def scoring_models(self) -> dict[int, Classifier]:
        """The models by the fold that each never saw. A refitted model saw all, and is absent."""
        thresholds = self.model.fold_thresholds
        if not thresholds:
            return {TEST: self.model}
        place, text = f"{paths.GD_MODEL} of {self.run.name}", self.run.read(paths.GD_MODEL)
        models = parse_model(text, place, Classifier).fold_models if text else {}
        if models.keys() != thresholds.keys():
            raise LogitlabError(f"{place} lacks the models of the folds")
        return {
            at: models[at].model_copy(update={"threshold": cut, "criteria": self.model.criteria})
            for at, cut in thresholds.items()
        }

    @property
    def columns(self) -> list[Column]:
        """The columns that any of its models reads. A fold's model may keep one more."""
        models = [*self.scoring_models.values(), self.model]
        return list({c.name: c for model in models for c in model.encoder.columns}.values())

    @property
    def costs(self) -> Costs | None:
        return self.model.criteria.costs if self.model.criteria else None

    @property
    def holds_out(self) -> bool:
        return bool(self.summary.get("rows", {}).get("test"))

    def estimates(self) -> dict[str, Estimate]:
        """Return the run's own held-out metrics."""
        return {name: Estimate(**each) for name, each in self.summary["gd"]["metrics"].items()}

    def scores(self, model: str = "gd") -> dict[str, float | None]:
        """Return the values of `estimates`, or those of "baseline" (guessing) or of "polyfit"."""
        if model == "polyfit":
            return self.curve.model_dump(include={"rmse", "r2"}) if self.curve else {}
        found = self.summary.get(model, {}).get("metrics", {})
        return {name: each["value"] for name, each in found.items()}

    @cached_property
    def fired(self) -> dict[str, Check]:
        checks = (Check(**each) for each in self.summary.get("checks", []))
        return {check.name: check for check in checks if check.outcome == "fired"}

    @property
    def leaks(self) -> list[str]:
        return self.summary.get("suspected_leaks", [])

    @cached_property
    def curve(self) -> Polynomial | None:
        text = self.run.read(paths.POLYNOMIAL_MODEL)
        return parse_curve(text, f"{paths.POLYNOMIAL_MODEL} of {self.run.name}") if text else None

    @property
    def features(self) -> list[str]:
        """The names of `columns`, and of those left out, which its fingerprint covers too."""
        return list(dict.fromkeys([*(c.name for c in self.columns), *self.model.fit.left_out]))

    def uses(self, column: str) -> bool:
        return column in [*self.model.encoder.treatments, *self.model.fit.left_out]

    def has_classes(self, classes: list[str]) -> bool:
        key = class_key(classes)
        return sorted(map(key, self.model.classes)) == sorted(map(key, classes))


class Tables:
    """Finds tables in DVC's cache, or else builds them in `scratch`, once each."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._built: dict[str, TableFile] = {}

    def find(self, own: Results, source: Results, rows: int | None = None) -> TableFile:
        """Return a table with the columns of one run's models, and the rows of `source`."""
        theirs = source.model.read
        # Each model keeps its own meanings, unless the file has a new mark for a missing value.
        preferred = theirs.model_copy(update=own.model.read.model_dump(include=MEANINGS))
        for read in (preferred, preferred.model_copy(update={"missing": theirs.missing})):
            table = stored_table(source.run) if read == theirs else None
            try:
                if table is None or not _suits(table[1], own):
                    table = self._build(own, _params(source.run), read)
                if rows in (None, table[1].rows):
                    return table
                failure = LogitlabError("its settings find other rows in the table")
            except LogitlabError as error:
                failure = error
        raise LogitlabError(f"the model of {own.run.name} can't be scored: {failure}")

    def _build(self, own: Results, source: Params, read: ReadSettings) -> TableFile:
        from logitlab.reader.building import build_table

        params, raw = _params(own.run), raw_columns(own.columns)
        # No model holds the kind of a column that didn't help prediction.
        categorical, numeric = (
            [name for name in declared if match_key(name) in map(match_key, own.features)]
            for declared in (params.data.categorical, params.data.numeric)
        )
        of_rows = ("path", "weight", "weight_kind", "trials")
        data = params.data.model_copy(
            update={
                **{key: getattr(source.data, key) for key in of_rows},
                "read": read,
                "derive": source.data.derive | params.data.derive,
                "features": own.features,
                "categorical": categorical + [c.name for c in raw if c.kind == "category"],
                "numeric": numeric + [c.name for c in raw if c.kind == "number"],
                "drop": [],
                "reference": {},
            }
        )
        key = repr((data, source.generate, params.split.group, params.split.time))
        if key not in self._built:
            path = self._scratch / f"{len(self._built)}.parquet"
            self._built[key] = path, build_table(data, source.generate, params.split, path)
        if not _suits(self._built[key][1], own):
            raise LogitlabError("its columns or classes have changed their names or kinds")
        return self._built[key]


def stored_table(run: Run) -> TableFile | None:
    table, schema = run.stored(paths.TABLE), run.stored(paths.SCHEMA)
    with suppress(ValidationError):  # another version wrote it, and the table can be built again
        if table and schema:
            return table, Schema.model_validate_json(schema.read_bytes())
    return None


def _params(run: Run) -> Params:
    return validate_params(run.params, f"{paths.PARAMS} of {run.name}")


def _suits(schema: Schema, results: Results) -> bool:
    model, split = results.model, results.fingerprint.split
    keys = [(split.group_name, schema.group), (split.time, schema.time)]
    return (
        schema.target == model.target
        and results.has_classes(schema.classes)
        and set(results.features) <= {column.name for column in schema.features}
        and set(map(_definition, results.columns)) <= set(map(_definition, schema.features))
        and all(not wanted or match_key(wanted) == match_key(has or "") for wanted, has in keys)
    )


def _definition(column: Column) -> tuple[str, str, str | None]:
    return column.name, column.kind, column.derivation.expression if column.derivation else None
