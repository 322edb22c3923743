"""Whose hours they are: by corpus, language and transcriber."""

from collections import Counter

from hfspeech.audit.verdict import SplitFigures

NOT_STATED = "(not stated)"
_ROUNDING_HOURS = 1e-6


def breakdowns(splits: SplitFigures) -> dict[str, dict[str, float]]:
    """For each of those that has several names, the hours under each name over all the splits, most first."""
    total = sum(split["hours"] for split in splits.values())
    found = {}
    for subject in ("corpus", "language", "transcriber"):
        hours: Counter[str] = Counter()
        for split in splits.values():
            hours.update(split.get(f"hours_by_{subject}", {}))
        named: dict[str, float] = dict(hours.most_common())
        if (rest := total - hours.total()) > _ROUNDING_HOURS:
            named[NOT_STATED] = rest
        if len(named) > 1:
            found[subject] = named
    return found
