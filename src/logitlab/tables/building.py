"""From the user's file or an example to the pipeline's table."""

from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from logitlab.base.errors import listed, quoted
from logitlab.base.files import replacing
from logitlab.base.settings import DataSettings, GenerateSettings, SplitSettings
from logitlab.tables.examples import Example, build_example, is_example
from logitlab.tables.reading import conform, infer_columns, read_file
from logitlab.tables.schema import Column, Schema

MOST_GROUP_ROWS = 131_072


def rows_per_group(columns: int) -> int:
    return min(MOST_GROUP_ROWS, 3_000_000 // columns)


def build_table(
    data: DataSettings, generate: GenerateSettings, split: SplitSettings, destination: Path
) -> Schema:
    path = Path(data.path)
    source = (
        build_example(path, generate) if is_example(path) else Example(path.name, read_file(path))
    )
    roles = {
        data.target: "category",
        data.weight: "number",
        split.group: "category",
        split.time: "number",
    }
    features = [
        Column(name=column.name, kind="category") if column.name in data.categorical else column
        for column in infer_columns(source.table)
        if column.name not in (*roles, *data.drop)
        and column.name in (data.features or [column.name])
    ]
    others = [Column(name=name, kind=kind) for name, kind in roles.items() if name]
    table = conform(source.table, [*features, *others], data.read)
    table = table.filter(table[data.target].is_valid())
    counts = Counter(table[data.target].to_pylist())
    classes = sorted(counts)
    if len(classes) == 2:
        usual = [name for name in classes if name.lower() in ("1", "true", "yes")]
        positive = data.positive or source.positive or min(usual or counts, key=counts.get)
        classes.sort(key=lambda name: name == positive)
    with replacing(destination) as scratch:
        pq.write_table(table, scratch, row_group_size=rows_per_group(table.num_columns))
    return Schema(
        source=source.title,
        simulated=source.simulated,
        read=data.read,
        target=data.target,
        classes=classes,
        features=features,
        weight=data.weight,
        group=split.group,
        time=split.time,
        reference=data.reference,
        rows=len(table),
        unlabelled=len(source.table) - len(table),
    )


def describe_table(schema: Schema) -> list[str]:
    return [f"{schema.source}: {schema.rows} rows; classes {listed(schema.classes)}"]


def describe_columns(schema: Schema) -> list[str]:
    return [f"{quoted(column.name)}: {column.kind}" for column in schema.features]
