"""A corpus as it goes to the Hub: of the rows that were left out, it holds only their counts."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from hfspeech import tables
from hfspeech.audit import report
from hfspeech.corpus import card, card_edits
from hfspeech.corpus.summary import CARD, SUMMARY, Summary
from hfspeech.errors import warn
from hfspeech.files import read_text
from hfspeech.recipe.files import read_saved_options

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


def outgoing(folder: Path, summary: Summary, scratch: Path) -> Outgoing:
    others: dict[str, Content] = {
        name: folder / name for name in summary["files"] if name not in (*_STAYING, CARD, SUMMARY)
    }
    settings = read_saved_options(folder)
    has_excluded = any("excluded" in split["reasons"] for split in summary["splits"].values())
    others["recipe.yaml"] = _recipe(read_text(folder / "recipe.yaml"), has_excluded).encode()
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
    if "card" not in summary:  # of version 0.1, which showed the conditions
        generated = card.dataset_card(summary, settings)
        text, pushed["card"] = card.with_edits(generated, folder), card_edits.hashes_of(generated)
    return Outgoing(pushed, card.without_conditions(text), others)


def _recipe(text: str, has_excluded: bool) -> str:
    """Without the settings that tell which rows were left out. `withheld` names them, to be asked for again."""
    recipe: dict[str, Any] = yaml.safe_load(text)
    withheld = set(recipe.pop("withheld", None) or ()) | ({"exclude"} if has_excluded else set())
    for part in (recipe, *(recipe.get("inputs") or ())):
        withheld |= {name for name in card.WITHHELD if part.get(name)}
        for name in card.PRIVATE:
            if part.get(name):
                del part[name]
    if withheld:
        recipe["withheld"] = [name for name in card.WITHHELD if name in withheld]
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)
