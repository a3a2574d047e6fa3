"""Finding a table on which two runs' models can both be scored."""

from pathlib import Path

from logitlab.base.errors import LogitlabError
from logitlab.base.settings import Params
from logitlab.base.wording import listed
from logitlab.compare.comparison import Pairing, pair
from logitlab.compare.held_out import HeldOut
from logitlab.compare.runs import Run
from logitlab.data.schema import Schema, match_key
from logitlab.models.classifier import Classifier
from logitlab.project import paths
from logitlab.project.params import validate_params
from logitlab.storage.model_files import parse_model

TableFile = tuple[Path, Schema]


def classifier_of(run: Run) -> Classifier | None:
    text = run.read(paths.CLASSIFIER)
    return parse_model(text, f"{paths.CLASSIFIER} of {run.name}", Classifier) if text else None


class Pairer:
    """Tables that DVC doesn't have are built in `scratch`, once each."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._built: dict[str, TableFile] = {}

    def pair(self, before: Run, after: Run, tests: int = 1) -> Pairing:
        """Raises an error that says why, if the runs are not comparable."""
        new = self._held_out(after, after)
        try:
            old = self._held_out(before, after)
        except LogitlabError:
            # A column of its own may have left the table. The cache can still have its rows.
            if (own := _stored_table(before)) is None:
                raise
            old = HeldOut.find(_model(before), *own)
            if not old.shares_rows_with(new):
                raise
        return pair(old, new, tests)

    def _held_out(self, run: Run, source: Run) -> HeldOut:
        """The run's model, on the rows that `source` reads."""
        model = _model(run)
        if match_key(model.target) != match_key(_model(source).target):
            raise LogitlabError(f"the runs predict {listed([model.target, _model(source).target])}")
        table = _stored_table(source)
        if table is None or not _suits(table[1], model):
            try:
                table = self._build(_params(run), _params(source), model)
            except LogitlabError as error:
                raise LogitlabError(f"the model of {run.name} can't be scored: {error}") from None
        try:
            return HeldOut.find(model, *table)
        except LogitlabError as error:
            raise LogitlabError(f"the model of {run.name} {error}") from None

    def _build(self, own: Params, source: Params, model: Classifier) -> TableFile:
        from logitlab.ingest.building import build_table

        columns = model.encoder.columns
        data = own.data.model_copy(
            update={
                **{key: getattr(source.data, key) for key in ("path", "read", "weight")},
                "features": [column.name for column in columns],
                "categorical": [column.name for column in columns if column.kind == "category"],
                "numeric": [column.name for column in columns if column.kind == "number"],
                "drop": [],
                "reference": {},
            }
        )
        key = repr((data, source.generate, own.split.group, own.split.time))
        if key not in self._built:
            path = self._scratch / f"{len(self._built)}.parquet"
            self._built[key] = path, build_table(data, source.generate, own.split, path)
        if not _suits(self._built[key][1], model):
            raise LogitlabError("its columns have changed their names or kinds")
        return self._built[key]


def _model(run: Run) -> Classifier:
    if (model := classifier_of(run)) is None:
        raise LogitlabError(f"{run.name} has no {paths.CLASSIFIER}. Run `dvc repro`")
    return model


def _params(run: Run) -> Params:
    return validate_params(run.params, f"{paths.PARAMS} of {run.name}")


def _stored_table(run: Run) -> TableFile | None:
    table, schema = run.stored(paths.TABLE), run.stored(paths.SCHEMA)
    return (table, Schema.model_validate_json(schema.read_bytes())) if table and schema else None


def _suits(schema: Schema, model: Classifier) -> bool:
    kinds = {column.name: column.kind for column in schema.features}
    split = model.trained_on.split if model.trained_on else None
    keys = [(split.group, schema.group), (split.time, schema.time)] if split else []
    return (
        schema.target == model.target
        and all(kinds.get(column.name) == column.kind for column in model.encoder.columns)
        and all(not wanted or match_key(wanted) == match_key(has or "") for wanted, has in keys)
    )
