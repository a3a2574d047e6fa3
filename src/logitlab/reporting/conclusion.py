"""What a run comes to, in plain sentences."""

import numpy as np

from logitlab.evaluation.summary import Summary
from logitlab.reporting.findings import Findings
from logitlab.reporting.number_text import count, number, percent

_RARE_SHARE = 1 / 3  # below this, never predicting a class is already a flattering accuracy
_GAINS = {
    "better": "predict better than straight lines",
    "worse": "predict worse than straight lines",
    "no detectable change": "make no detectable difference from straight lines",
}
_GUESSING_CHECK = "no_better_than_guessing"


def conclusion(found: Findings) -> list[str]:
    """The judgement, and then the figures behind it. They are text, not HTML."""
    summary, rare = found.summary, rare_class(found.summary)
    sentences = [_judgement(summary, rare)]
    if rare is None:
        sentences += [f"On {found.scored_rows}, {_accuracy(summary)}", _weakest(summary)]
    else:
        sentences.append(f"On {found.scored_rows}, {_caught(summary, rare)}")
        if summary.classes[rare] == summary.positive:
            sentences += _top_tenth(summary)
            if _misses_most(summary, rare):
                sentences.append("A lower threshold would catch more, with more false alarms.")
    return sentences + _cost(summary)


def gain_of_curves(summary: Summary) -> str | None:
    if (gain := summary.curve_gain) is None or gain.verdict not in _GAINS:
        return None
    loss, auc = gain.log_loss, gain.auc
    text = (
        f"By a paired test on the held-out rows, these {_GAINS[gain.verdict]}. Log-loss, the error "
        f"of the probabilities, goes from {loss.before:.3f} to {loss.after:.3f} (95% interval of "
        f"the change: {number(loss.low, 2)} to {number(loss.high, 2)})"
    )
    if auc.before is None or auc.after is None:
        return f"{text}."
    return f"{text}, and AUC from {auc.before:.3f} to {auc.after:.3f}."


def rare_class(summary: Summary) -> int | None:
    """Of two classes, the one that accuracy would overlook."""
    shares = class_shares(summary)
    return int(np.argmin(shares)) if len(shares) == 2 and 0 < min(shares) < _RARE_SHARE else None


def class_shares(summary: Summary) -> list[float]:
    """Among the scored rows."""
    actual = np.sum(summary.gd.confusion, axis=1)
    return list(actual / actual.sum())


def _judgement(summary: Summary, rare: int | None) -> str:
    severe = [check.name for check in summary.fired if check.severity == "severe"]
    if doubts := [name.replace("_", " ") for name in severe if name != _GUESSING_CHECK]:
        return f"Don't rely on this model yet: the checks found {' and '.join(doubts)}."
    if not summary.rows.test:
        return "No rows were held out, so expect worse on new ones than these figures say."
    if severe or summary.gd.metrics["auc"].value is None:
        return "These rows don't show that the model is better than guessing."
    if rare is not None and _misses_most(summary, rare):
        return (
            "The model ranks rows better than guessing, but at its threshold it misses most of "
            f"those that are “{summary.classes[rare]}”."
        )
    return "The model is clearly better than guessing."


def _misses_most(summary: Summary, label: int) -> bool:
    return summary.gd.confusion[label][label] < sum(summary.gd.confusion[label]) / 2


def _accuracy(summary: Summary) -> str:
    ours, guess = (scores.metrics["accuracy"] for scores in (summary.gd, summary.baseline))
    return (
        f"it picks the right class {percent(ours.value or 0)} of the time. Always guessing the "
        f"commonest class gets {percent(guess.value or 0)}."
    )


def _weakest(summary: Summary) -> str:
    confusion = np.array(summary.gd.confusion)
    right, actual = confusion.diagonal(), confusion.sum(axis=1)
    if (right == actual).all():
        return "It makes no mistake."
    at = min(np.flatnonzero(actual), key=lambda at: right[at] / actual[at])
    found = f"{count(right[at])} of {count(actual[at])}"
    return f"Its weakest class is “{summary.classes[at]}”, of which it finds {found}."


def _caught(summary: Summary, rare: int) -> str:
    own, others = summary.gd.confusion[rare], summary.gd.confusion[1 - rare]
    alarms = "1 false alarm" if others[rare] == 1 else f"{count(others[rare])} false alarms"
    return (
        f"it catches {count(own[rare])} of the {count(sum(own))} that are "
        f"“{summary.classes[rare]}”, with {alarms}."
    )


def _top_tenth(summary: Summary) -> list[str]:
    if (top := summary.gd.metrics["top_precision"]).value is None:
        return []
    return [
        f"In the tenth of the rows that it ranks highest, {percent(top.value)} are "
        f"“{summary.positive}”, against {percent(class_shares(summary)[1])} of all rows."
    ]


def _cost(summary: Summary) -> list[str]:
    if "cost" not in summary.gd.metrics:
        return []
    ours, guess = (number(each.metrics["cost"].value) for each in (summary.gd, summary.baseline))
    return [f"Its mistakes cost {ours} a row; the best guess costs {guess}."]
