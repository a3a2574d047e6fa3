"""The end of a sweep: its runs ranked, with those marked that can't be told from the best."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from logitlab.base.errors import LogitlabError
from logitlab.compare.comparing import curve_of
from logitlab.compare.pairing import Pairer
from logitlab.compare.polynomial_comparison import compare_polynomials
from logitlab.compare.runs import Run
from logitlab.compare.text_tables import figure, text_table
from logitlab.evaluation.paired import Verdict, verdict
from logitlab.project import paths

_MARKS = {"worse": "", "not comparable": "?"}
_KEY = {
    "*": "* the best",
    "=": "= can't be told from the best, allowing for {} comparisons",
    "?": "? not comparable with the best: no shared test rows, or another target",
}


def print_leaderboard(runs: Sequence[tuple[str, str, str]]) -> None:
    """Each run is its name, its commit and its overrides."""
    settings = {Run.at(commit, name): overrides for name, commit, overrides in runs}
    metrics = {run: run.json(paths.METRICS) for run in settings}
    # A sweep that changed only the curve is ranked by the curve.
    by_curve = all("polyfit" in each for each in metrics.values()) and (
        len({run.read(paths.CLASSIFIER) for run in settings}) == 1
        and len({run.read(paths.POLYNOMIAL_MODEL) for run in settings}) > 1
    )
    section, shown = (
        ("polyfit", ["rmse", "r2"]) if by_curve else ("gd", ["log_loss", "accuracy", "f1"])
    )

    def error(run: Run) -> tuple[bool, float, float]:
        """A score on training rows can't win. Thresholds tie, so the next metric decides."""
        value, second = (metrics[run][section][name] for name in shown[:2])
        held_out = by_curve or run.json(paths.SUMMARY)["rows"]["test"]
        return value is None or not held_out, value or 0, -(second or 0)

    best, *others = sorted(settings, key=error)
    with TemporaryDirectory() as scratch:
        pairer = Pairer(Path(scratch))

        def judge(run: Run) -> Verdict:
            if by_curve:
                return compare_polynomials(curve_of(best), curve_of(run), len(others)).verdict
            try:
                return verdict(pairer.pair(best, run, len(others)).metrics["log_loss"])
            except LogitlabError:
                return "not comparable"

        marks = {best: "*"} | {run: _MARKS.get(judge(run), "=") for run in others}
    rows = [
        [mark, run.name, *(figure(metrics[run][section][name]) for name in shown), settings[run]]
        for run, mark in marks.items()
    ]
    print(text_table(["", "experiment", *shown, "params"], rows))
    print(*(line.format(len(others)) for m, line in _KEY.items() if m in marks.values()), sep="\n")
