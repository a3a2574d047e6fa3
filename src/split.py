"""Assign each row to the test set or to a fold of the training set."""

from logitlab.base.errors import run
from logitlab.project import paths
from logitlab.project.data import load_schema
from logitlab.project.params import load_params
from logitlab.tables.dataset import split_table


def main() -> None:
    split = split_table(paths.TABLE, load_schema(), load_params().split, paths.SPLIT)
    print(f"{split.train:,} training rows and {split.test:,} test rows ({split.settings.method})")


if __name__ == "__main__":
    run(main)
