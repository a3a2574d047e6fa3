"""`logitlab compare`: whether a change is real or noise."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from logitlab.base.errors import LogitlabError
from logitlab.compare.runs import Run


def compare(revisions: list[str], style: Literal["text", "md", "json"], fail_if_worse: bool) -> int:
    if len(revisions) > 2:
        raise LogitlabError(f"compare takes at most two revisions, and got {len(revisions)}.")
    before = Run.at(revisions[0] if revisions else "HEAD")
    after = Run.at(revisions[1]) if len(revisions) == 2 else Run("workspace")
    with ThreadPoolExecutor(1) as thread:
        stale_parts = thread.submit(after.stale_parts)
        # These are imported while `dvc status` may be running.
        from logitlab.compare.printing import as_markdown, as_text
        from logitlab.compare.verdicts import compare_runs
        from logitlab.evaluation.summary import rounded

        found = compare_runs(before, after, stale_parts.result)
    if style == "json":
        print(json.dumps(rounded(found.model_dump(mode="json")), indent=1))
    else:
        print(as_markdown(found) if style == "md" else as_text(found))
    if fail_if_worse and found.failures:
        sys.stdout.flush()  # so that the reason comes last, where both streams go to one log
        print(f"\nFailed, because {' and '.join(found.failures)}.", file=sys.stderr)
        return 1
    return 0
