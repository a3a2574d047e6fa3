"""Converting a whole table whose kinds aren't known yet.

Kinds are guessed from the first block, and the file is converted in one pass. If later rows
contradict a guess, all rows are surveyed and the pass is made again.
"""

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa

from logitlab.base.errors import LogitlabError
from logitlab.base.progress import progress
from logitlab.base.read_settings import ReadSettings
from logitlab.base.wording import quoted
from logitlab.data.arrow import to_flags, to_floats
from logitlab.data.schema import FEW_LEVELS, Column
from logitlab.data.table_file import write_table
from logitlab.ingest.columns.cells import Cells, MisfitError
from logitlab.ingest.columns.conversion import Converter
from logitlab.ingest.columns.dialect import Dialect, plain_decimal, stored_form
from logitlab.ingest.columns.kinds import describe
from logitlab.ingest.columns.labels import Labels
from logitlab.ingest.columns.profiles import Profile
from logitlab.ingest.columns.roles import Roles
from logitlab.ingest.columns.tallies import Tally, add_tallies, tally_block
from logitlab.ingest.formats.parts import CellBlock, Changes
from logitlab.ingest.formats.sources import Source
from logitlab.ingest.values.numerals import TEXT_MISSING_MARKS, without_missing


def convert_table(source: Source, roles: Roles, read: ReadSettings, path: Path) -> "Pass":
    """Write the labelled rows of all wanted columns, and return what was learned on the way."""
    if (sample := source.first_block(roles.wanted)) is None:
        raise LogitlabError(f"{source.title} has a header but no rows.")
    first = Pass(source, roles, read, _tally(sample, roles, read))
    misfit = None
    try:
        first.write(path)
        if first.held():
            return first
    except MisfitError as error:
        misfit = error
    tallies = source.map(lambda block: _tally(block, roles, read), roles.wanted, first.plain)
    survey = reduce(add_tallies, progress(tallies, f"Surveying {source.title}"))
    for name, tally in survey.items():  # columns that came as numbers didn't show their spelling
        tally.keep_spelling(first.tallies[name])
    second = Pass(source, roles, read, survey)
    try:
        if misfit and second.converters[misfit.column] == first.converters[misfit.column]:
            raise misfit
        second.write(path)
    except MisfitError as error:
        if error.column in roles.special:
            raise
        raise error.extended(
            after="To read the column as levels or not at all, list it in {data.categorical} or "
            "{data.drop}."
        ) from None
    return second


class Pass:
    """One attempt at converting the table, with the kinds that the tallies suggest."""

    def __init__(
        self, source: Source, roles: Roles, read: ReadSettings, tallies: dict[str, Tally]
    ) -> None:
        self._source, self._roles, self._read, self.tallies = source, roles, read, tallies
        self.converters = self._decide(tallies)
        self.columns = {name: converter.column for name, converter in self.converters.items()}
        # These could turn out otherwise without any cell failing to convert.
        self._watched = {name: Tally() for name in tallies if self._is_doubtful(name)}
        self.plain = {
            name: mark
            for name, converter in self.converters.items()
            if name not in self._watched and (mark := plain_decimal(converter, tallies[name]))
        }
        place = f"{source.title}: the target {quoted(roles.target)}"
        self.labels = Labels(place, declared=roles.target in roles.categorical)
        indexes = source.unnamed if any(source.first.header) else set()
        self.profiles = {
            name: Profile(self.columns[name], len(self.columns), unnamed=name in indexes)
            for name in roles.candidates
        }
        self.rows = self.unlabelled = 0
        self.changes: Changes = Counter()

    def write(self, path: Path) -> None:
        write_table(self._tables(), list(self.columns.values()), path)

    def held(self) -> bool:
        """Whether all rows say the same about the doubtful columns as the first ones did."""
        self.tallies |= self._watched
        later = self._decide(self.tallies)
        return all(
            getattr(later[name].column, field) == getattr(self.columns[name], field)
            for name in self._watched
            for field in ("kind", "keeps", "codes", "first_year")
        )

    def stored(self, name: str) -> Column:
        return stored_form(self.columns[name], self.tallies[name])

    def _decide(self, tallies: dict[str, Tally]) -> dict[str, Converter]:
        roles = self._roles
        dialect = Dialect.of(self._read, self._source.first.separator, tallies.values())
        return {
            name: dialect.converter(
                describe(name, roles.kind(name, tally), tally, name in roles.categorical), tally
            )
            for name, tally in tallies.items()
        }

    def _is_doubtful(self, name: str) -> bool:
        tally = self.tallies[name]
        if self.columns[name].kind == "category":  # `pending` at first, and numbers later
            return len(tally.words) + len(tally.numbers) <= 2 * FEW_LEVELS
        if tally.short_years:  # later ones may not fit the century
            return True
        # Empty so far, or digits of one width, which may be postcodes that will start with 0.
        like_codes = len(tally.widths) == 1 and min(tally.widths) > 2
        return not tally.cells["all"] or (like_codes and not tally.cells["fraction"])

    def _tables(self) -> Iterator[pa.Table]:
        results = self._source.map(self._convert, self._roles.wanted, self.plain)
        for cells, unlabelled, tallies, changes in progress(
            results, f"Reading {self._source.title}"
        ):
            self.changes += changes
            self.unlabelled += unlabelled
            self._watched = add_tallies(self._watched, tallies)
            if rows := len(cells[self._roles.target]):
                self.rows += rows
                cells[self._roles.target] = self.labels.unify(cells[self._roles.target])
                for name, profile in self.profiles.items():
                    profile.add(cells[name])
                yield pa.Table.from_arrays(list(cells.values()), names=list(cells))

    def _convert(
        self, block: CellBlock
    ) -> tuple[dict[str, pa.Array], int, dict[str, Tally], Changes]:
        roles = self._roles
        labels = self.converters[roles.target](block)
        labelled = to_flags(labels.is_valid())
        unlabelled = 0 if labelled.all() else _count_filled(block.only(~labelled))
        tallies = tally_block(block, {roles.target} & self._watched.keys(), self._read)
        block = block.only(labelled)
        tallies |= tally_block(block, self._watched.keys() - {roles.target}, self._read)
        cells = {
            name: labels.drop_null() if name == roles.target else convert(block)
            for name, convert in self.converters.items()
        }
        if roles.weight:
            remedy = "Give each row a number of 0 or more, or unset {data.weight}."
            unfit = ~(to_floats(cells[roles.weight]) >= 0)
            Cells(block, roles.weight).refuse(unfit, "is no weight.", remedy)
        if roles.time:
            remedy = "Give each row one, or choose another {split.time}."
            unfit = np.isnan(to_floats(cells[roles.time]))
            Cells(block, roles.time).refuse(unfit, "is no time.", remedy)
        return cells, unlabelled, tallies, block.changes


def _tally(block: CellBlock, roles: Roles, read: ReadSettings) -> dict[str, Tally]:
    """Rows without a label, such as a footnote, have no say in what the other columns are."""
    target = tally_block(block, [roles.target], read)
    labels = Converter(
        Column(name=roles.target, kind="category", keeps=list(TEXT_MISSING_MARKS)), ()
    )(block)
    labelled = block.only(to_flags(labels.is_valid()))
    return tally_block(labelled, roles.wanted, read) | target


def _count_filled(block: CellBlock) -> int:
    """Blank rows are no rows, so they don't count as unlabelled."""
    filled = [
        to_flags(without_missing(cells, ()).is_valid())
        if cells.type == pa.string()
        else to_flags(cells.is_valid())
        for cells in block.cells.values()
    ]
    return int(np.any(filled, axis=0).sum())
