"""From the user's file or an example to the pipeline's table."""

from collections.abc import Mapping
from pathlib import Path

from logitlab.base.errors import LogitlabError
from logitlab.base.files import replacing
from logitlab.base.settings import DataSettings, GenerateSettings, SplitSettings
from logitlab.base.wording import quoted
from logitlab.data.schema import Column, Schema
from logitlab.data.table_file import read_back, write_table
from logitlab.examples.catalogue import build_example, is_example
from logitlab.ingest.columns.profiles import Profile
from logitlab.ingest.columns.roles import Roles
from logitlab.ingest.formats.sources import Source, TypedPart, open_source
from logitlab.ingest.passes import convert_table


def build_table(
    data: DataSettings, generate: GenerateSettings, split: SplitSettings, destination: Path
) -> Schema:
    path = Path(data.path)
    example = build_example(path, generate) if is_example(path) else None
    if example:
        source = Source(example.title, [TypedPart(example.table, example.title)])
    else:
        source = open_source(path, [data.target], data.read)
    roles = Roles.of(source, data, split)
    positive = data.positive
    if positive is None and example and roles.target == "label":
        positive = example.positive

    with replacing(destination) as scratch:
        done = convert_table(source, roles, data.read, scratch)
        classes = done.labels.classes(positive)
        useless = _useless(done.profiles, roles)
        features = [name for name in roles.candidates if name not in useless]
        left_out = _account(source, roles.left_out | useless)
        if not features:
            reasons = "".join(f" {quoted(n)} is {why}." for n, why in list(left_out.items())[:8])
            raise LogitlabError(
                f"{source.title} has no column to learn from.{reasons}",
                "Check {data.features}, {data.drop} and {data.read.separator}.",
            )
        kept = [done.columns[name] for name in dict.fromkeys([*features, *roles.special])]
        if [column.name for column in kept] != roles.wanted:
            with replacing(scratch) as narrower:
                write_table(read_back(scratch, kept), kept, narrower)
        reference = dict(roles.reference)
        if roles.target in reference:
            reference[roles.target] = done.labels.find(reference[roles.target], "reference")
        return Schema(
            source=source.title,
            simulated=bool(example and example.simulated),
            read=data.read,
            target=roles.target,
            classes=classes,
            features=_with_positions(source, roles.target, [done.stored(n) for n in features]),
            weight=roles.weight,
            group=roles.group,
            time=roles.time,
            reference=reference,
            left_out=left_out,
            rows=done.rows,
            unlabelled=done.unlabelled,
            notes=[note.worded() for note in source.notes] + _repeated_ids(done.profiles, roles),
        )


def _useless(profiles: Mapping[str, Profile], roles: Roles) -> dict[str, str]:
    reasons = {name: why for name, profile in profiles.items() if (why := profile.emptiness())}
    alone = len(profiles) - len(reasons) == 1
    for name, profile in profiles.items():
        if name not in reasons and name not in roles.chosen and (why := profile.identity(alone)):
            reasons[name] = why
    return reasons


def _repeated_ids(profiles: Mapping[str, Profile], roles: Roles) -> list[str]:
    return [
        f"{quoted(name)} looks like an id with several rows each, which flatters the metrics for "
        "new ids. Name it in split.group, with split.method group"
        for name, profile in profiles.items()
        if not (roles.group or roles.time or name in roles.chosen) and profile.rows_per_id()
    ]


def _account(source: Source, reasons: Mapping[str, str]) -> dict[str, str]:
    """In file order, and without the nameless, empty columns that stray separators make."""
    return {
        name: reasons[name]
        for name in source.names
        if name in reasons and not (reasons[name] == "empty" and name in source.unnamed)
    }


def _with_positions(source: Source, target: str, features: list[Column]) -> list[Column]:
    """A file to predict on may lack the target, which shifts the columns that have no names."""
    if any(source.first.header):
        return features
    index = {name: position for position, name in enumerate(source.names)}
    return [
        column.model_copy(update={"positions": {len(index): at, len(index) - 1: at - shifted}})
        for column in features
        for at, shifted in [(index[column.name], index[column.name] > index[target])]
    ]
