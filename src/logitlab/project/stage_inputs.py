"""Opening what `generate` and `split` wrote."""

import os
from functools import partial

from logitlab.data.dataset import Dataset
from logitlab.data.schema import Schema
from logitlab.project import paths


def load_schema() -> Schema:
    return Schema.model_validate_json(paths.SCHEMA.read_bytes())


def load_dataset(distribute: bool = True) -> Dataset:
    """Its blocks are worked on by the Dask cluster that the environment names, if it names one."""
    if distribute and (address := os.environ.get("DASK_SCHEDULER_ADDRESS")):
        from logitlab.parallel.cluster import ClusterBlocks

        place = partial(ClusterBlocks.on, address)
        return Dataset.open(paths.TABLE, load_schema(), paths.SPLIT, place)
    return Dataset.open(paths.TABLE, load_schema(), paths.SPLIT)
