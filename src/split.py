"""Give each row to the test set or to a fold."""

import check_environment  # noqa: F401
from logitlab.base.errors import run
from logitlab.data.split_file import write_split
from logitlab.project import paths
from logitlab.project.params import load_params
from logitlab.project.stage_inputs import load_schema


def main() -> None:
    split = write_split(paths.TABLE, load_schema(), load_params().split, paths.SPLIT)
    print(split.describe())


if __name__ == "__main__":
    run(main)
