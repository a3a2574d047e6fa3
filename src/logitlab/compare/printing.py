"""Verdicts in words: on two runs, for the terminal or a pull request, and on a sweep's runs."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from logitlab.base import paths
from logitlab.base.errors import LogitlabError
from logitlab.compare.results import LEAK, Results, Tables
from logitlab.compare.runs import Run
from logitlab.compare.verdicts import Comparison, compare_polynomials, judge
from logitlab.evaluation.paired import Change, Verdict, verdict
from logitlab.evaluation.summary import TextRows, one_line, text_table

Passage = str | TextRows  # a paragraph, or a table whose first row is its header

# GitHub refuses a comment of over 65,536 characters, and an older verdict would then stay up.
_MOST_MARKDOWN = 60_000
_MOST_SHAPES = 8
_COSTS = {"better": "fell", "worse": "rose", "no detectable change": "shows no detectable change"}
_MARKS = {"not comparable": "?", "no detectable change": "=", "better": "+", "leak suspected": "+"}
_LEGEND = {
    "*": "* the best",
    "=": "= can't be told from the best",
    "~": "~ worse than the best by `logitlab compare`, but not when allowing for {} comparisons",
    "+": "+ better than the best by `logitlab compare`, on the rows that both held out; each "
    "score above is on its run's own rows",
    "!": "! ranked below the runs without a suspected leak, whatever its score",
    "?": "? not comparable with the best: no held-out rows, or another target or classes",
}


def as_text(found: Comparison) -> str:
    texts = (each if isinstance(each, str) else text_table(each) for each in _passages(found))
    return "\n\n".join([f"{found.before} → {found.after}\nverdict: {found.verdict}", *texts])


def as_markdown(found: Comparison) -> str:
    passages = [f"Compared: {found.before} → {found.after}", *_passages(found)]
    texts = [f"## Verdict: {found.verdict}"]
    # Each passage gets an equal share, so that a list of a thousand features hides no metric.
    share = _MOST_MARKDOWN // len(passages)
    for each in passages:
        text = (markdown_text(each) if isinstance(each, str) else markdown_table(each)).encode()
        texts.append(text[:share].decode(errors="ignore"))
        if len(text) > share:
            texts.append("Cut short here. `logitlab compare` without `--md` prints it all.")
    return "\n\n".join(texts)


def print_leaderboard(settings: Mapping[Run, str]) -> None:
    """Rank a sweep's runs, each given with its overrides."""
    runs = [Results(run) for run in settings]
    section, shown = _ranking_metrics(runs)
    scores = {each: each.scores(section) for each in runs}
    leaks = {each: each.fired[LEAK] for each in runs if section == "gd" and LEAK in each.fired}

    def rank(each: Results) -> tuple[bool, bool, float, float]:
        """Put runs with no held-out rows or a leak last. The second metric breaks ties."""
        value, second = (scores[each][name] for name in shown[:2])
        sign = 1 if shown[1] == "log_loss" else -1
        held_out = section == "polyfit" or each.holds_out
        return value is None or not held_out, each in leaks, value or 0, sign * (second or 0)

    best, *others = sorted(runs, key=rank)
    marks, unpaired = {best: "*"}, {}
    with TemporaryDirectory() as scratch:
        tables = Tables(Path(scratch))
        for each in others:
            if each in leaks and best not in leaks:
                marks[each] = "!"
            else:
                marks[each], unpaired[each] = _mark(best, each, shown[0], tables, len(others))
    table = [["", "experiment", *shown, "params"]]
    for each, mark in marks.items():
        figures = (figure(scores[each][name]) for name in shown)
        table.append([mark, each.run.name, *figures, settings[each.run]])
    legend = (line.format(len(others)) for mark, line in _LEGEND.items() if mark in marks.values())
    print(text_table(table), *legend, sep="\n")
    if "cost" in shown:
        print("The runs are ranked and marked by the expected cost of a row.")
    elif section == "gd" and any(each.costs for each in runs):
        print("The runs differ in evaluate.costs, so they are ranked by log-loss.")
    for each in filter(unpaired.get, others):
        print(f"The test of {each.run.name} is unpaired, because {unpaired[each]}.")
    for detail in dict.fromkeys(check.detail for check in leaks.values()):
        names = (each.run.name for each, check in leaks.items() if check.detail == detail)
        print(f"A leak is suspected in {', '.join(names)}: {detail}.")


def figure(value: float | None, sign: str = "") -> str:
    """Show four significant digits, so that a change from 3e-9 to 9e-9 shows."""
    return "-" if value is None else f"{value:{sign}.4g}"


def markdown_table(table: TextRows) -> str:
    lines = [list(map(markdown_text, row)) for row in table]
    lines.insert(1, ["---"] * len(table[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
    # The empty comment keeps GitHub from making a mention, a reference, a link or an emoji.
    return re.sub(r"(?<=[@#:])(?=[\w/])|(?<=www)(?=\.)", "<!---->", escaped)


def _passages(found: Comparison) -> Iterator[Passage]:
    has_intervals = found.verdict not in ("not comparable", "no baseline")
    if found.caveat:
        yield found.caveat
    basis = f"Because {found.reason}."
    if found.paired:
        basis = (
            f"Judged by log-loss on the {found.rows:,} rows that both runs held out. "
            f"Predictions that flipped: {found.flipped:,} ({found.now_right:,} now right, "
            f"{found.now_wrong:,} now wrong)."
        )
    elif has_intervals:
        basis = (
            f"Judged by each run's own held-out log-loss. This test is unpaired, because "
            f"{found.reason}. It misses small changes, and other rows may be easier or harder."
        )
    yield f"{basis} The table is simulated." if found.simulated else basis
    if found.data:
        scored = ["Both runs are scored on the later table's labels."] if found.paired else []
        yield " ".join(["The data changed.", *found.data.describe(), *scored])
    if found.params:
        rows = [
            [key, *(json.dumps(value, ensure_ascii=False, default=str) for value in sides.values())]
            for key, sides in found.params.items()
        ]
        yield [["param", "before", "after"], *rows]
    if found.metrics:
        header = ["metric", "before", "after"]
        if has_intervals:
            header += ["change", "95% interval"]
        rows = [[name, *_cells(change)][: len(header)] for name, change in found.metrics.items()]
        yield [header, *rows]
    if "cost" in found.metrics and (moved := _COSTS.get(verdict(found.metrics["cost"]))):
        yield f"The expected cost of a row, at the later run's evaluate.costs, {moved}."
    if found.coefficients:
        rows = [[m.term, m.of_class, figure(m.before), figure(m.after)] for m in found.coefficients]
        yield [["moved most", "class", "before", "after"], *rows]
    for event, shapes in (("gained", found.shapes_added), ("lost", found.shapes_gone)):
        if shapes:
            unnamed = len(shapes) - _MOST_SHAPES
            rest = f" and {unnamed:,} more" if unnamed > 0 else ""
            yield f"The model {event} {', '.join(shapes[:_MOST_SHAPES])}{rest}."
    for check in found.new_checks:
        kind = "Severe check" if check.severity == "severe" else "Check"
        yield f"{kind} {check.name} now fires: {check.detail}. {check.advice}"
    if found.polynomial:
        yield f"Polynomial: {found.polynomial.describe()}"


def _cells(change: Change) -> list[str]:
    interval = f"{figure(change.low, '+')} to {figure(change.high, '+')}"
    sign, interval = ("+", interval) if change.low or change.high else ("", "-")
    return [figure(change.before), figure(change.after), figure(change.change, sign), interval]


def _ranking_metrics(runs: Sequence[Results]) -> tuple[str, list[str]]:
    """Return the model that is ranked, and its metrics. The first of them ranks the runs."""
    classifiers = {each.run.read(paths.CLASSIFIER) for each in runs}
    curves = {each.run.read(paths.POLYNOMIAL_MODEL) for each in runs}
    if len(classifiers) == 1 and len(curves) > 1 and all(each.curve for each in runs):
        return "polyfit", ["rmse", "r2"]  # only the curve changed
    by_cost = runs[0].costs and all(each.costs == runs[0].costs for each in runs)
    return "gd", [*(["cost"] if by_cost else []), "log_loss", "accuracy", "f1"]


def _mark(
    best: Results, other: Results, metric: str, tables: Tables, comparisons: int
) -> tuple[str, str | None]:
    """Return a run's mark, and the reason why its test is unpaired, if it is."""

    def test(tests: int) -> tuple[Verdict, str | None]:
        if metric == "rmse":
            return compare_polynomials(best.curve, other.curve, tests).verdict, None
        try:
            found = judge(best, other, tables, tests)
        except LogitlabError:
            return "not comparable", None
        cost = found.metrics.get("cost", Change(before=None, after=None))
        return verdict(cost) if metric == "cost" else found.verdict, found.reason

    # Start from the verdict that `compare` gives, so that the two never silently differ.
    alone, reason = test(1)
    if alone in _MARKS:
        return _MARKS[alone], reason
    return "~" if test(comparisons)[0] == "no detectable change" else "", reason
