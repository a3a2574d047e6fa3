"""Reads new rows and their classes, by a model's contract, into a table like the pipeline's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from logitlab.base.blocks import Blocks, LocalBlocks
from logitlab.base.errors import LogitlabError, counted, listed, quoted
from logitlab.base.resources import progress
from logitlab.base.settings import READ_OPTION, ROW_ORDER, ReadSettings, SplitSettings
from logitlab.data.arrow import as_table, text_array, to_arrow
from logitlab.data.dataset import with_clusters
from logitlab.data.expressions import names_in
from logitlab.data.names import Lookup
from logitlab.data.rows import Rows
from logitlab.data.schema import Column, Derivation, Schema, raw_columns
from logitlab.data.table_file import GroupFile, table_loaders, write_table
from logitlab.model.classifier import Classifier, Criteria
from logitlab.model.drift import Drift, measure_drift
from logitlab.prediction.answers import input_columns, open_rows
from logitlab.prediction.frames import label_key
from logitlab.reader.cells import CellBlock, Typed
from logitlab.reader.kinds import Inferred
from logitlab.reader.outcomes import check_roles, split_trials
from logitlab.reader.reading import Reader
from logitlab.reader.roles import is_sum
from logitlab.reader.sources import Source, table_source


class NoClassesError(LogitlabError):
    """The file lacks the target, or has no value in it."""


@dataclass(frozen=True)
class LabelledFile:
    schema: Schema  # its weight, group and time are those that the file has
    rows: Blocks[Rows]
    clusters: str | None  # the column whose rows are not independent
    cases: float
    columns: set[str]  # all that were read or computed
    by: list[Column]
    drift: Drift


@dataclass(frozen=True)
class FileRequest:
    """What is the same for every model that is judged on the file."""

    path: Path
    like: Classifier  # whose weights, groups and costs apply
    read: Mapping[str, object]
    by: Sequence[str] = ()
    has_classes: bool = True  # or else all rows are read, and each is given the first class


@contextmanager
def read_labelled(model: Classifier, request: FileRequest) -> Iterator[LabelledFile]:
    """Write the file's labelled rows to a temporary table, one block at a time, and open that."""
    source, read = open_rows(model, request.path, request.read, model.target)
    features, target = model.encoder.columns, model.target if request.has_classes else None
    if target:
        _require_target(model, source)
    schema, roles = _roles(model, request, source)
    contracts = {column.name: column for column in [*roles, *features]}
    known = {column.name: column for column in raw_columns(contracts.values())} | contracts
    in_model = Lookup(known)

    def find(name: str) -> str:
        return in_model(name) or source.find(name, "Check {evaluate.by}.")

    by = list(dict.fromkeys(map(find, request.by)))
    shared = list(map(find, schema.shared))
    others = {name: Inferred(name) for name in [*by, *shared]}
    time = model.trained_on.split.time if model.trained_on and target else None  # keys its sums
    if time and time != ROW_ORDER and (time := in_model(time) or Lookup(source.names)(time)):
        others[time] = Inferred(time, "time")
    wanted = contracts | {name: known.get(name, each) for name, each in others.items()}
    is_feature = schema.group in {column.name for column in raw_columns(features)}
    reader = Reader(source, [*wanted.values()], read, target, None if is_feature else schema.group)

    with TemporaryDirectory(prefix="logitlab-") as scratch:
        table, names = Path(scratch, "table.parquet"), [*dict.fromkeys([model.target, *wanted])]
        columns, drift = reader.settled(partial(_write, reader, model, schema, names, table))
        if not (stored := sum(GroupFile(table).sizes)):
            if reader.unlabelled:
                raise NoClassesError(f"{source.title} has no row with a class in {quoted(target)}.")
            raise LogitlabError(f"{source.title} has no rows.")
        notes = [*schema.notes, *(note.worded(READ_OPTION) for note in reader.notes())]
        if reader.unlabelled:
            notes.append(f"left out {counted(reader.unlabelled, 'row')} without a class")
        found = {"rows": stored, "unlabelled": reader.unlabelled, "shared": shared, "time": time}
        schema = schema.model_copy(update={**found, "notes": notes})
        # The rows are not kept, since ranking needs the memory.
        rows, clusters = with_clusters(LocalBlocks(table_loaders(table, schema)), schema)
        labels = LocalBlocks(table_loaders(table, schema, []))
        if not (cases := labels.sum(lambda block: float(block.cases.sum()))):
            raise LogitlabError(f"every labelled row of {source.title} has weight 0.")
        present = {*wanted, *filter(None, [schema.group, time])}
        yield LabelledFile(schema, rows, clusters, cases, present, [columns[n] for n in by], drift)


def _require_target(model: Classifier, source: Source) -> None:
    """A file without a header lacks the target if it is the narrower of the two known kinds."""
    widths = {width for column in input_columns(model) for width in column.positions}
    if not source.has_header and len(source.names) + 1 in widths:
        raise NoClassesError(f"{source.title} has no header, and one column too few for a target.")
    try:
        source.find(model.target, "Name the classes' column in --target.")
    except LogitlabError as error:
        raise NoClassesError(*error.args) from None


def _write(
    reader: Reader, model: Classifier, schema: Schema, names: list[str], table: Path
) -> tuple[dict[str, Column], Drift]:
    columns = reader.columns() | {model.target: Column(name=model.target, kind="category")}
    drift = Drift()

    def tables() -> Iterator[pa.Table]:
        nonlocal drift
        blocks = reader.map(partial(_labelled_block, model, schema))
        for block, found in progress(blocks, f"Reading {schema.source}"):
            drift += found
            yield block.select(names)

    write_table(tables(), [columns[name] for name in names], table)
    return columns, drift


def _roles(model: Classifier, request: FileRequest, source: Source) -> tuple[Schema, list[Column]]:
    """Return a schema that notes what is absent, and the columns of target, weights and groups."""
    criteria, trained_on = request.like.criteria or Criteria(), request.like.trained_on
    split = trained_on.split if trained_on and request.has_classes else SplitSettings()
    group, shared, notes = split.group_name, split.shared, []
    has, in_model = Lookup(source.names), Lookup(column.name for column in model.encoder.columns)
    weight = _weight_column(criteria.weight, has) if criteria.weight else None
    if criteria.weight and not weight:
        absent = f"the {'trials' if criteria.has_trials else 'weights'} {quoted(criteria.weight)}"
        notes.append(f"{absent} are not in the file, so each row counts once")
    if group and not all(has(name) or in_model(name) for name in shared or [group]):
        absent = f"the groups {quoted(group)}"
        notes.append(f"{absent} are not in the file, so rows are taken as independent")
        group = None
    has_trials = bool(weight and criteria.has_trials and request.has_classes)
    target = Column(name=model.target, kind="number") if has_trials else None
    if request.has_classes and not has_trials:
        # The classes show whether labels are codes, in which 1.0 is 1.
        classes = table_source(as_table({model.target: text_array(model.classes)}), "the model")
        reader = Reader(classes, [Inferred(model.target, "category")], ReadSettings())
        target = reader.columns()[model.target].model_copy(update={"keeps": model.classes})
    schema = Schema(
        source=source.title,
        target=model.target,
        classes=model.classes,
        features=model.encoder.columns,
        weight=weight.name if weight else None,
        weight_kind=criteria.weight_kind if weight else None,
        has_trials=has_trials,
        group=group,
        shared=shared if group else [],
        rows=0,
        notes=notes,
    )
    groups = Column(name=group, kind="category") if group and not shared else None
    return schema, [column for column in (target, weight, groups) if column]


def _weight_column(name: str, has: Lookup) -> Column | None:
    """Return the column of weights, if the file has it or the columns that it is the sum of."""
    if has(name):
        return Column(name=name, kind="number")
    if not (is_sum(name) and all(map(has, names_in(name)))):
        return None
    sources = [Column(name=each, kind="number") for each in names_in(name)]
    return Column(name=name, kind="number", derivation=Derivation(expression=name, sources=sources))


def _labelled_block(
    model: Classifier, schema: Schema, block: CellBlock, typed: Typed
) -> tuple[pa.Table, Drift]:
    """Return a block's rows with the model's spelling of the classes, and their drift."""
    try:
        check_roles(schema, block, typed)
    except LogitlabError as error:  # whose remedy is about a project's settings
        raise LogitlabError(error.message.fact, "Fix it.") from None
    rows = Rows.unlabelled(as_table(typed))
    if schema.weight and schema.has_trials:
        typed = split_trials(typed, schema.target, schema.weight)
    else:
        typed[schema.target] = _as_classes(schema, rows)
    return as_table(typed), measure_drift(model.encoder, rows)[0]


def _as_classes(schema: Schema, rows: Rows) -> pa.DictionaryArray:
    classes, key = schema.classes, label_key(schema.classes)
    if (written := rows.levels.get(schema.target)) is None:
        return pa.DictionaryArray.from_arrays(
            to_arrow(rows.labels.astype(np.int32)), text_array(classes)
        )
    labels = written.recoded({key(name): at for at, name in enumerate(classes)}, -1, key)
    if (labels < 0).any():
        unknown = (written.names[code] for code in np.unique(written.codes[labels < 0]))
        raise LogitlabError(
            f"{schema.source} has {listed(unknown)} in {quoted(schema.target)}, and the model's "
            f"classes are {listed(classes)}.",
            "Fix the labels. One that means no class yet goes in {data.read.missing}.",
        )
    return pa.DictionaryArray.from_arrays(to_arrow(labels), text_array(classes))
