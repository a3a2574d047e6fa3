"""A comparison of two runs, for the terminal or a pull request."""

import json
from collections.abc import Iterator, Sequence

from logitlab.compare.comparison import Comparison
from logitlab.evaluation.paired import Change, verdict
from logitlab.evaluation.text_tables import (
    TextRows,
    figure,
    markdown_table,
    markdown_text,
    text_table,
)

Passage = str | tuple[Sequence[str], TextRows]  # a paragraph, or a table's header and rows

# GitHub refuses a comment of over 65,536 characters, and an older verdict would then stay up.
_MOST_MARKDOWN = 60_000
_MOST_CELL = 300  # characters; a list of a thousand features would crowd out the metrics
_MOST_ROWS = 40  # of a table, for the same reason
_MOST_SHAPES = 8
_COSTS = {"better": "fell", "worse": "rose", "no detectable change": "shows no detectable change"}
_HELD_OUT = "that both runs held out"


def as_text(found: Comparison, which_rows: str = _HELD_OUT) -> str:
    """`which_rows` ends the phrase "on the 300 rows …"."""
    passages = _passages(found, which_rows)
    texts = (each if isinstance(each, str) else text_table(*each) for each in passages)
    return "\n\n".join([f"{found.before} → {found.after}\nverdict: {found.verdict}", *texts])


def as_markdown(found: Comparison) -> str:
    texts = map(_as_short_markdown, _passages(found, _HELD_OUT))
    runs = markdown_text(f"{found.before} → {found.after}")
    text = "\n\n".join([f"## Verdict: {found.verdict}", f"Compared: {runs}", *texts])
    if len(text.encode()) <= _MOST_MARKDOWN:
        return text
    whole_lines = text.encode()[:_MOST_MARKDOWN].rpartition(b"\n")[0].decode()
    return f"{whole_lines}\n\nCut short here. `logitlab compare` without `--md` prints it all."


def _as_short_markdown(passage: Passage) -> str:
    if isinstance(passage, str):
        return markdown_text(passage)
    header, rows = passage
    shown = [[_shortened(cell) for cell in row] for row in rows[:_MOST_ROWS]]
    rest = f"\n\nAnd {len(rows) - len(shown):,} more." if len(rows) > len(shown) else ""
    return markdown_table(header, shown) + rest


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _MOST_CELL else f"{cell[:_MOST_CELL]}…"


def _passages(found: Comparison, which_rows: str) -> Iterator[Passage]:
    has_intervals = found.verdict not in ("not comparable", "no baseline")
    if found.caveat:
        yield found.caveat
    simulated = " The table is simulated." if found.simulated else ""
    if found.paired:
        rows_are = "simulated rows" if found.simulated else "rows"
        yield (
            f"Judged by log-loss on the {found.rows:,} {rows_are} {which_rows}. "
            f"Predictions that flipped: {found.flipped:,} ({found.now_right:,} now right, "
            f"{found.now_wrong:,} now wrong)."
        )
    elif has_intervals:
        yield (
            f"Judged by each run's own held-out log-loss. This test is unpaired, because "
            f"{found.reason}. It misses small changes, and other rows may be easier or harder."
            f"{simulated}"
        )
    else:
        yield f"Because {found.reason}.{simulated}"
    if found.data:
        scored = ["Both runs are scored on the later table's labels."] if found.paired else []
        yield " ".join(["The data changed.", *found.data.describe(), *scored])
    if found.params:
        rows = [
            [key, *(json.dumps(value, ensure_ascii=False, default=str) for value in sides.values())]
            for key, sides in found.params.items()
        ]
        yield ["param", "before", "after"], rows
    if found.metrics:
        header = ["metric", "before", "after"]
        if has_intervals:
            header += ["change", "95% interval"]
        rows = [[name, *_cells(change)][: len(header)] for name, change in found.metrics.items()]
        yield header, rows
    if "cost" in found.metrics and (moved := _COSTS.get(verdict(found.metrics["cost"]))):
        yield f"The expected cost of a row, at the later run's evaluate.costs, {moved}."
    if found.coefficients:
        rows = [[m.term, m.of_class, figure(m.before), figure(m.after)] for m in found.coefficients]
        yield ["moved most", "class", "before", "after"], rows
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
    if not (change.low or change.high):
        return [figure(change.before), figure(change.after), figure(change.change), "-"]
    return [figure(change.before), figure(change.after), figure(change.change, "+"), interval]
