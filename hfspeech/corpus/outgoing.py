"""A corpus as it goes to the Hub: of the rows that were left out, it holds only their counts."""

import json
from dataclasses import dataclass
from pathlib import Path

from hfspeech import tables
from hfspeech.audit import report
from hfspeech.corpus import card, card_edits
from hfspeech.errors import warn
from hfspeech.files import read_text
from hfspeech.stored import upgrades
from hfspeech.stored.corpus import CARD, RECIPE, SUMMARY, StoredCorpus, Summary

Content = Path | bytes

_STAYING = ("rejects.jsonl", "exclude.txt")


@dataclass(frozen=True)
class Outgoing:
    summary: Summary
    card: str  # with the folder, not yet the repo, as its name
    others: dict[str, Content]

    def files(self, card_text: str, lineage: list[str]) -> dict[str, Content]:
        summary = json.dumps(self.summary | {"lineage": lineage}, indent=2, ensure_ascii=False) + "\n"
        return self.others | {SUMMARY: summary.encode(), CARD: card_text.encode()}


def outgoing(corpus: StoredCorpus, scratch: Path) -> Outgoing:
    folder, summary = corpus.folder, corpus.as_written
    others: dict[str, Content] = {
        name: folder / name for name in summary["files"] if name not in (*_STAYING, CARD, SUMMARY)
    }
    has_excluded_rows = any("excluded" in split["reasons"] for split in summary["splits"].values())
    others[RECIPE] = corpus.recipe.for_the_hub(has_excluded_rows).text.encode()
    if "sides.arrow" in others:
        sides = tables.load(folder / "sides.arrow")
        others["sides.arrow"] = path = scratch / "sides.arrow"
        tables.save(path, sides.filter(sides["stored"]).combine_chunks())
    if "report.html" in others:
        if (page := report.without_rejected_rows(read_text(folder / "report.html"))) is not None:
            others["report.html"] = page.encode()
        elif any(split["rejected"] for split in summary["splits"].values()):
            warn("report.html is not pushed: an earlier version wrote it, and it names the rows that were left out.")
            del others["report.html"]

    pushed = summary | {"files": [name for name in summary["files"] if name in others or name in (CARD, SUMMARY)]}
    text = card.as_local(read_text(folder / CARD))
    if "card" not in summary:  # of an earlier version, which showed the conditions
        generated = card.dataset_card(corpus.summary, corpus.settings)
        text, pushed["card"] = card.with_edits(generated, corpus), card_edits.hashes_of(generated)
    return Outgoing(pushed, upgrades.without_conditions(text), others)
