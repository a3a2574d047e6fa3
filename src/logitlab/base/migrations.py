"""Bringing a released model file, or the summary committed with it, to today's format."""

from typing import Any

from logitlab.base.errors import quoted

FORMAT = 3

Content = dict[str, Any]

# Release 0.1.0 named its checks for what passes, and gave them no severity.
_RENAMED_CHECKS = {
    "convergence": "non_convergence",
    "beats_majority": "no_better_than_guessing",
    "agreement": "disagreement",
    "events_per_term": "too_few_events",
    "train_test_gap": "overfitting",
}


def migrated(model: Content, kind: str, number: int) -> Content:
    """Update a model of this format's number, in place, one format after another."""
    # Format 3 only adds fields, whose defaults say what format 2 meant.
    if number < 2 and kind != "no curve":
        # These models were fitted on 12% as 12, and on two-digit years from 1940.
        model["read"].update(percent="points", first_year=1940)
        if kind == "classifier":
            _rename(model["fit"], ending="termination_reason")
            for term in model["encoder"]["numbers"]:
                _rename(term, spread="std", flags_gaps="flags_missing")
            if rows := model.get("trained_on"):
                if rows["split"]["method"] == "group":
                    rows["digests"] = {}  # today's split can't find these rows again
                elif rows["split"]["test_size"] == 0 and not rows["split"]["time"]:
                    rows["contents"] = rows["digests"]  # the training rows were the whole table
    return model


def migrated_summary(summary: Content, severities: dict[str, str]) -> Content:
    """Update the checks in a reports/summary.json of any release, given today's severities."""
    for check in summary.get("checks", []):
        check["name"] = _RENAMED_CHECKS.get(check["name"], check["name"])
        check.setdefault("severity", severities.get(check["name"], "warning"))
        # Up to release 0.2.0, only the check's sentence named the columns that leak.
        if (check["name"], check["outcome"]) == ("target_leak", "fired"):
            named = [name for name in summary.get("columns", {}) if quoted(name) in check["detail"]]
            summary.setdefault("suspected_leaks", named)
    return summary


def _rename(record: Content, **names: str) -> None:
    for old, new in names.items():
        if old in record:
            record[new] = record.pop(old)
