"""Builds the pipeline's table and its schema, from the user's file or from an example."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from logitlab.base.errors import LogitlabError, quoted
from logitlab.base.files import replacing
from logitlab.base.resources import progress
from logitlab.base.settings import DataSettings, GenerateSettings, ReadSettings, SplitSettings
from logitlab.data.arrow import as_table, to_floats, unchunked
from logitlab.data.names import match_key
from logitlab.data.schema import Column, Schema
from logitlab.data.table_file import read_back, write_table
from logitlab.reader.cells import MisfitError
from logitlab.reader.derivation import require_levels
from logitlab.reader.examples import Example, build_example, is_example
from logitlab.reader.kinds import Inferred
from logitlab.reader.outcomes import (
    MOST_GRID_ROWS,
    Labels,
    check_roles,
    refuse_count_table,
    split_trials,
    weight_kind,
)
from logitlab.reader.profiles import Profile, describe_merges, id_columns, useless_columns
from logitlab.reader.reading import Reader
from logitlab.reader.roles import Roles
from logitlab.reader.sources import Source, open_source, table_source

_TRIALS_NOTE = "each line is held as a row of successes (class 1) and one of failures (class 0)"
_ID_NOTE = (
    "looks like an id with several rows each, which flatters the metrics for new ids. Name it in "
    "split.group, with split.method group"
)


class LabelledTable:
    """Writes the reader's labelled rows to a file, and holds what was learned on the way."""

    def __init__(self, reader: Reader, roles: Roles, path: Path) -> None:
        self._reader, self._roles, self._path, self.rows = reader, roles, path, 0
        source, columns = reader.source, self.columns()
        place = f"{source.title}: the target {quoted(roles.target)}"
        self.labels = Labels(place, declared=roles.target in roles.categorical)
        self._target_profile = Profile(columns[roles.target], len(columns))
        indexes = source.unnamed if source.has_header else set()
        self._profiles = {
            name: Profile(columns[name], len(columns), unnamed=name in indexes)
            for name in roles.candidates
        }
        write_table(self._tables(), list(columns.values()), path)

    def columns(self) -> dict[str, Column]:
        columns, target = self._reader.columns(), self._roles.target
        if self._roles.has_trials:  # the successes were read as numbers, and became classes
            columns[target] = Column(name=target, kind="category")
        return columns

    def useless(self) -> dict[str, str]:
        """Return the candidates that can't be features, each with the reason."""
        indexes = set(self._reader.source.first.indexes) & self._profiles.keys()
        reasons = dict.fromkeys(indexes - self._roles.chosen, "the index of a DataFrame")
        return reasons | useless_columns(self._profiles, self._roles.chosen)

    def schema(
        self,
        features: list[str],
        classes: list[str],
        left_out: dict[str, str],
        split: SplitSettings,
    ) -> Schema:
        reader, roles, columns = self._reader, self._roles, self.columns()
        reference, kind = dict(roles.reference), roles.weight_kind
        if roles.target in reference:
            reference[roles.target] = self.labels.find(reference[roles.target], "reference")
        if roles.weight:
            kind = weight_kind(self._path, columns[roles.weight], kind)
        profiles = {name: self._profiles[name] for name in features}
        merges = describe_merges(profiles | {roles.target: self._target_profile}, reader.changes)
        notes = [note.worded() for note in reader.notes()]
        if roles.has_trials:
            notes.append(_TRIALS_NOTE)
        ids = id_columns(self._profiles, roles.chosen)
        if not (split.group or split.time):
            notes += [f"{quoted(name)} {_ID_NOTE}" for name, signs in ids.items() if all(signs)]
        contracts = [roles.with_codes(columns[name]) for name in features]
        return Schema(
            source=reader.source.title,
            read=reader.read,
            target=roles.target,
            classes=classes,
            features=_with_positions(reader.source, roles.target, contracts),
            is_listed=roles.is_listed,
            weight=roles.weight,
            weight_kind=kind,
            has_trials=roles.has_trials,
            group=roles.group or split.group_name,
            shared=roles.shared,
            time=roles.time or split.time,
            reference=reference,
            left_out=left_out,
            ids=[roles.group, *ids] if roles.group else list(ids),
            rows=self.rows,
            unlabelled=reader.unlabelled,
            notes=notes,
            merges=merges,
        )

    def _tables(self) -> Iterator[pa.Table]:
        reader, roles = self._reader, self._roles
        blocks = reader.map(partial(check_roles, roles))
        for typed in progress(blocks, f"Reading {reader.source.title}"):
            counts = to_floats(typed[str(roles.weight)]) if roles.weight_kind == "count" else None
            for name, profile in self._profiles.items():
                profile.add(typed[name], counts)
            if roles.has_trials:
                typed = split_trials(typed, roles.target, str(roles.weight))
            self.rows += len(typed[roles.target])
            self._target_profile.add(typed[roles.target])
            typed[roles.target] = self.labels.unify(typed[roles.target], reader.unlabelled > 0)
            yield as_table(typed)


@dataclass(frozen=True)
class Features:
    """The columns of a table in memory that a model can use."""

    columns: list[Column]
    table: pa.Table
    left_out: dict[str, str]
    notes: list[str]


def read_features(source: Source, read: ReadSettings) -> Features:
    """Read a table in memory that has no target. A pandas categorical always holds levels."""
    source.check_marks(read)
    reader = Reader(source, list(map(Inferred, source.names)), read)
    table, columns = reader.table(), reader.columns()
    profiles = {name: Profile(column, len(columns)) for name, column in columns.items()}
    for profile, values in zip(profiles.values(), table.columns, strict=True):
        profile.add(unchunked(values))
    left_out = useless_columns(profiles, [n for n in columns if reader.tallies[n].cells["level"]])
    kept = {name: profile for name, profile in profiles.items() if name not in left_out}
    merges = describe_merges(kept, reader.changes)
    notes = [note.fact for note in reader.notes()] + merges
    return Features([columns[name] for name in kept], table.select(list(kept)), left_out, notes)


def convert_table(source: Source, roles: Roles, read: ReadSettings, path: Path) -> LabelledTable:
    """Write the labelled rows of every column that has a role or may become a feature."""
    reader = Reader(source, roles.wanted, read, roles.target, roles.ids)
    if not len(reader.first_block):
        raise LogitlabError(f"{source.title} has a header but no rows.")
    try:
        return reader.settled(lambda: LabelledTable(reader, roles, path))
    except MisfitError as error:
        if error.column in (*roles.reserved, *roles.sources, *roles.derived):
            raise
        raise error.extended(
            after="To read the column as levels or not at all, list it in {data.categorical} or "
            "{data.drop}."
        ) from None


def open_data(data: DataSettings, generate: GenerateSettings) -> tuple[Source, Example | None]:
    if not is_example(path := Path(data.path)):
        return open_source(path, [data.target], data.read), None
    example = build_example(path, generate)
    return table_source(example.table, example.title), example


def build_table(
    data: DataSettings, generate: GenerateSettings, split: SplitSettings, destination: Path
) -> Schema:
    source, example = open_data(data, generate)
    if example and data.positive is None and match_key(data.target) == "label":
        data = data.model_copy(update={"positive": example.positive})
    schema = build_from_source(source, data, split, destination)
    return schema.model_copy(update={"simulated": bool(example and example.simulated)})


def build_from_source(
    source: Source, data: DataSettings, split: SplitSettings, destination: Path
) -> Schema:
    """Write the table and return its schema. The source stands in for `data.path`."""
    roles = Roles(source, data, split)
    with replacing(destination) as scratch:
        done = convert_table(source, roles, data.read, scratch)
        columns, useless = done.columns(), done.useless()
        features = [name for name in roles.candidates if name not in useless]
        if not roles.weight and 0 < done.rows <= MOST_GRID_ROWS:
            own = [columns[name] for name in features if name not in roles.derived]
            refuse_count_table(scratch, source.title, columns[roles.target], own, roles.chosen)
        classes = done.labels.classes(data.positive)
        for name in roles.derived:
            require_levels(columns[name], scratch)
        left_out = _in_file_order(source, roles.left_out | useless)
        if not features:
            reasons = "".join(f" {quoted(n)} is {why}." for n, why in list(left_out.items())[:8])
            raise LogitlabError(
                f"{source.title} has no column to learn from.{reasons}",
                "Check {data.features}, {data.drop} and {data.read.separator}.",
            )
        kept = [columns[name] for name in dict.fromkeys([*features, *roles.stored])]
        if [column.name for column in kept] != list(columns):
            with replacing(scratch) as narrower:
                write_table(read_back(scratch, kept), kept, narrower)
        return done.schema(features, classes, left_out, split)


def _in_file_order(source: Source, reasons: Mapping[str, str]) -> dict[str, str]:
    """Order the reasons, and drop the nameless, empty columns that stray separators make."""
    return {
        name: reasons[name]
        for name in dict.fromkeys([*source.names, *reasons])
        if name in reasons and not (reasons[name] == "empty" and name in source.unnamed)
    }


def _with_positions(source: Source, target: str, features: list[Column]) -> list[Column]:
    """Record where each column of a file without a header stands, with and without the target."""
    if source.has_header:
        return features
    index = {name: position for position, name in enumerate(source.names)}

    def placed(column: Column) -> Column:
        if derivation := column.derivation:
            sources = list(map(placed, derivation.sources))
            derivation = derivation.model_copy(update={"sources": sources})
            return column.model_copy(update={"derivation": derivation})
        at = index[column.name]
        positions = {len(index): at, len(index) - 1: at - 1 if at > index[target] else at}
        return column.model_copy(update={"positions": positions})

    return list(map(placed, features))
