"""Builds the pipeline's table and its schema, from the user's file or from an example."""

from collections.abc import Iterator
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
    Labels,
    check_roles,
    refuse_count_table,
    split_trials,
    weight_kind,
)
from logitlab.reader.profiles import Profile, describe_merges, id_columns, useless_columns
from logitlab.reader.reading import Reader
from logitlab.reader.roles import Roles
from logitlab.reader.sources import Source, open_source

_TRIALS_NOTE = "each line is held as a row of successes (class 1) and one of failures (class 0)"
_ID_NOTE = (
    "looks like an id with several rows each, which flatters the metrics for new ids. Name it in "
    "split.group, with split.method group"
)


class LabelledTable:
    """Writes the reader's labelled rows to a file, and holds what was learned on the way."""

    def __init__(self, reader: Reader, roles: Roles, path: Path) -> None:
        self.reader, self._roles = reader, roles
        source, columns = reader.source, self.columns()
        place = f"{source.title}: the target {quoted(roles.target)}"
        self.labels = Labels(place, declared=roles.target in roles.categorical)
        self.target_profile = Profile(columns[roles.target], len(columns))
        indexes = source.unnamed if source.has_header else set()
        self.profiles = {
            name: Profile(columns[name], len(columns), unnamed=name in indexes)
            for name in roles.candidates
        }
        write_table(self._tables(), list(columns.values()), path)

    def columns(self) -> dict[str, Column]:
        columns, target = self.reader.columns(), self._roles.target
        if self._roles.has_trials:  # the successes were read as numbers, and became classes
            columns[target] = Column(name=target, kind="category")
        return columns

    def _tables(self) -> Iterator[pa.Table]:
        reader, roles = self.reader, self._roles
        blocks = reader.map(partial(check_roles, roles))
        for typed in progress(blocks, f"Reading {reader.source.title}"):
            counts = to_floats(typed[str(roles.weight)]) if roles.weight_kind == "count" else None
            for name, profile in self.profiles.items():
                profile.add(typed[name], counts)
            if roles.has_trials:
                typed = split_trials(typed, roles.target, str(roles.weight))
            self.target_profile.add(typed[roles.target])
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
    reader = roles.reader(source, read)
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


def open_data(data: DataSettings, generate: GenerateSettings) -> Source:
    if is_example(path := Path(data.path)):
        return build_example(path, generate)
    return open_source(path, [data.target], data.read)


def build_table(
    data: DataSettings,
    generate: GenerateSettings,
    split: SplitSettings,
    destination: Path,
    source: Source | None = None,
) -> Schema:
    """Write the table and return its schema. A `source` stands in for `data.path`."""
    source = source or open_data(data, generate)
    roles, positive = Roles(source, data, split), data.positive
    if isinstance(source, Example) and positive is None and match_key(data.target) == "label":
        positive = source.positive
    with replacing(destination) as scratch:
        done = convert_table(source, roles, data.read, scratch)
        reader, labels, columns = done.reader, done.labels, done.columns()
        left_out = _left_out(source, roles, done.profiles)
        features = [roles.with_codes(columns[n]) for n in roles.candidates if n not in left_out]
        refuse_count_table(scratch, source.title, labels.rows, roles, features)
        classes = labels.classes(positive)
        for name in roles.derived:
            require_levels(columns[name], scratch)
        # Stray separators make nameless, empty columns, which are not worth a mention.
        left_out = {n: w for n, w in left_out.items() if w != "empty" or n not in source.unnamed}
        if not features:
            reasons = "".join(f" {quoted(n)} is {why}." for n, why in list(left_out.items())[:8])
            raise LogitlabError(
                f"{source.title} has no column to learn from.{reasons}",
                "Check {data.features}, {data.drop} and {data.read.separator}.",
            )
        profiles = {column.name: done.profiles[column.name] for column in features}
        kept = {name: columns[name] for name in (*profiles, *roles.reserved, *roles.shared)}
        if list(kept) != list(columns):
            with replacing(scratch) as narrower:
                write_table(read_back(scratch, list(kept)), list(kept.values()), narrower)

        merges = describe_merges(profiles | {roles.target: done.target_profile}, reader.changes)
        notes = [note.worded() for note in reader.notes()]
        if roles.has_trials:
            notes.append(_TRIALS_NOTE)
        ids = id_columns(done.profiles, roles.chosen)
        if not (split.group or split.time):
            notes += [f"{quoted(name)} {_ID_NOTE}" for name, signs in ids.items() if all(signs)]
        return Schema(
            source=source.title,
            simulated=isinstance(source, Example) and source.simulated,
            read=data.read,
            target=roles.target,
            classes=classes,
            features=[source.placed(column, roles.target) for column in features],
            is_listed=data.features is not None,
            weight=roles.weight,
            weight_kind=weight_kind(scratch, roles),
            has_trials=roles.has_trials,
            group=roles.group or split.group_name,
            shared=roles.shared,
            time=roles.time or split.time,
            reference={
                name: labels.find(level, "reference") if name == roles.target else level
                for name, level in roles.reference.items()
            },
            left_out=left_out,
            ids=[roles.group, *ids] if roles.group else list(ids),
            rows=labels.rows,
            unlabelled=reader.unlabelled,
            notes=notes,
            merges=merges,
        )


def _left_out(source: Source, roles: Roles, profiles: dict[str, Profile]) -> dict[str, str]:
    """Return the columns that are no features, each with the reason, in the order of the file."""
    indexes = (profiles.keys() & source.first.indexes) - roles.chosen
    reasons = roles.left_out | dict.fromkeys(indexes, "the index of a DataFrame")
    reasons |= useless_columns(profiles, roles.chosen)
    return {name: reasons[name] for name in source.names if name in reasons} | reasons
