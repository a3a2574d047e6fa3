"""Assign each row to the test set or to a fold of the training set."""

from logitlab.base.errors import run
from logitlab.data.dataset import split_table
from logitlab.project import paths
from logitlab.project.params import load_params
from logitlab.project.stage_inputs import load_schema


def main() -> None:
    split = split_table(paths.TABLE, load_schema(), load_params().split, paths.SPLIT)
    print(f"{split.train:,} training rows and {split.test:,} test rows ({split.settings.method})")


if __name__ == "__main__":
    run(main)
