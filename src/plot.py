"""Draw the figures, and write the report that holds them."""

from pathlib import Path

import check_environment  # noqa: F401
from logitlab.base import paths
from logitlab.base.errors import run
from logitlab.base.settings import load_params
from logitlab.data.dataset import load_dataset
from logitlab.reporting.findings import Findings
from logitlab.reporting.report import write_report


def main() -> None:
    found = Findings.read(Path(), is_lesson=load_params().plot.concepts)
    dataset = load_dataset(distribute=False)
    pictures = write_report(found, dataset, paths.REPORT, paths.FIGURES)
    print(f"{len(pictures)} figures in {paths.FIGURES}; the report is {paths.REPORT}")


if __name__ == "__main__":
    run(main)
