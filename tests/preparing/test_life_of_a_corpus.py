"""Random sequences of prepare, append, exclude, rebuild and push, against a plain model of what must be stored."""

import itertools
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import soundfile
from disguises import syllables, turned_down
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from support import column, rejects, write_jsonl

import hfspeech

pytestmark = pytest.mark.filterwarnings("ignore::hfspeech.errors.HfspeechWarning")
SPEAKERS = 12


@dataclass
class Row:
    id: str
    speaker: str
    given_for: str  # train or test
    consents: bool
    audio: int  # the seed of its speech, which only a planted copy shares
    is_copy: bool

    @property
    def text(self):
        return f"said {self.id.upper()} 0123456789"


NEW_ROWS = st.lists(
    st.tuples(st.integers(0, SPEAKERS), st.sampled_from([True, True, False]), st.none() | st.integers(0, 99)),
    min_size=1,
    max_size=4,
)


class Life(RuleBasedStateMachine):
    def __init__(self, folder, hub, push, threads, seen):
        super().__init__()
        self.folder, self.out, self.hub, self.send, self.seen = folder, folder / "corpus", hub, push, seen
        self.run = {"executor": threads}
        self.rows, self.manifests = [], {}
        self.listed, self.sides = set(), {}
        hub.received.clear()

    def made(self, split, speaker, consents=True, copy_of=None):
        number = len(self.rows)
        originals = [row for row in self.rows if row.given_for == "test" and not row.is_copy]
        original = (
            originals[copy_of % len(originals)] if copy_of is not None and originals and split == "train" else None
        )
        row = Row(
            f"row{number:03}x",
            f"who{speaker}x",
            split,
            consents,
            original.audio if original else number,
            bool(original),
        )
        samples = syllables(2.2, 8000, seed=row.audio)
        soundfile.write(self.folder / f"{row.id}.wav", turned_down(samples, 8000)[0] if original else samples, 8000)
        self.rows.append(row)
        return row

    def written(self, name, rows):
        self.manifests.setdefault(name, []).extend(rows)
        records = [
            {"id": row.id, "audio": f"{row.id}.wav", "text": row.text, "speaker": row.speaker, "consent": row.consents}
            for row in self.manifests[name]
        ]
        return write_jsonl(self.folder / name, records)

    def list_of(self, picks):
        names = {
            self.rows[2 * SPEAKERS + pick if 2 * SPEAKERS + pick < len(self.rows) else pick % SPEAKERS].id
            for pick in picks
        }
        self.listed |= names
        (self.folder / "list.txt").write_text("\n".join(sorted(names)))
        return self.folder / "list.txt"

    @initialize(by=st.sampled_from([None, "recording", "speaker"]), cmvn=st.sampled_from(["global", "none"]))
    def prepare(self, by, cmvn):
        train = self.written("first.jsonl", [self.made("train", at % SPEAKERS, at != 3) for at in range(2 * SPEAKERS)])
        test = self.written("test.jsonl", [self.made("test", "held") for _ in range(2)])
        self.by_speaker = by != "recording"
        options = {"split": "dev=0.25", "split_by": by, "cmvn": cmvn, "where": "consent = true"}
        hfspeech.prepare([train, test], self.out, sampling_rate=8000, num_mel_bins=8, **options, **self.run)

    @rule(
        new=NEW_ROWS,
        where=st.sampled_from(["first.jsonl", "more", "test.jsonl"]),
        picks=st.sets(st.integers(0, 11), max_size=2),
    )
    def append(self, new, where, picks):
        name = f"more{len(self.manifests)}.jsonl" if where == "more" else where
        rows = [self.made("test" if where == "test.jsonl" else "train", *fields) for fields in new]
        before = self.stored()
        hfspeech.prepare(self.written(name, rows), self.out, append=True, exclude=self.list_of(picks), **self.run)
        after = self.stored()
        for split in {"dev", "test"} - {name.removesuffix(".jsonl")}:
            assert {n for n in after if after[n] == split} == {n for n in before if before[n] == split} - self.listed

    @rule(picks=st.sets(st.integers(0, 11), min_size=1, max_size=3))
    def exclude(self, picks):
        hfspeech.prepare(out=self.out, append=True, exclude=self.list_of(picks), **self.run)

    @rule(picks=st.sets(st.integers(0, 11), max_size=2), elsewhere=st.booleans(), backwards=st.booleans())
    def rebuild(self, picks, elsewhere, backwards):
        config = self.out / "recipe.yaml"
        self.out = self.out.with_name(f"{self.out.name}x") if elsewhere else self.out
        training = [self.folder / name for name in self.manifests if name != "test.jsonl"]
        inputs = {"train": training[:: -1 if backwards else 1], "test": self.folder / "test.jsonl"}
        hfspeech.prepare(inputs, self.out, config=config, exclude=self.list_of(picks), overwrite=True, **self.run)

    @rule()
    def push(self):
        self.hub.received.clear()
        self.send(self.out, f"me/{self.folder.name}-{self.out.name}")
        stored = self.stored()
        sent = b"\n".join(
            [*self.hub.received, *self.hub.files("dataset", f"me/{self.folder.name}-{self.out.name}").values()]
        )
        copy = self.hub.download(f"me/{self.folder.name}-{self.out.name}", self.folder / f"copy{next(COPIES)}")
        assert self.stored(copy) == stored
        for row in (row for row in self.rows if row.id not in stored):
            assert row.id.encode() not in sent
            assert row.id.upper().encode() not in sent
        assert b"consent" not in sent
        assert str(self.folder).encode() not in sent
        self.seen["pushes"] += 1

    def stored(self, folder=None):
        folder = folder or self.out
        pairs = [
            (name, split.name) for split in (folder / "data").iterdir() for name in column(folder, "id", split.name)
        ]
        assert len(pairs) == len(dict(pairs))
        return dict(pairs)

    @invariant()
    def holds_what_the_model_says(self):
        stored, reasons = self.stored(), {reject["id"]: reject["reason"] for reject in rejects(self.out)}
        training = [row for row in self.rows if stored.get(row.id) == "train"]
        held_out = [row for row in self.rows if stored.get(row.id) in ("dev", "test")]
        assert not {row.audio for row in training} & {row.audio for row in held_out}
        carved_speakers = {row.speaker for row in self.rows if self.sides.get(row.id, stored.get(row.id)) == "dev"}
        assert not self.by_speaker or not carved_speakers & {row.speaker for row in training}

        for name, split in stored.items():
            assert self.sides.setdefault(name, split) == split
        for row in self.rows:
            assert (row.id in stored) != (row.id in reasons)
            assert (row.given_for == "test") == (stored.get(row.id, row.given_for) == "test")
            may_go = {
                "excluded": row.id in self.listed,
                "not_selected": not row.consents,
                "audio_leak": row.is_copy,
                "held_out_group": self.by_speaker and row.speaker in carved_speakers,
            }
            assert may_go[reasons[row.id]] if row.id in reasons else row.consents and row.id not in self.listed

        splits = json.loads((self.out / "summary.json").read_text())["splits"]
        assert sum(split["read"] for split in splits.values()) == len(self.rows) == len(stored) + len(rejects(self.out))
        for name, split in splits.items():
            assert split["written"] == Counter(stored.values())[name]
            assert split["read"] == split["written"] + split["rejected"]
        self.seen.update(reasons.values())


COPIES = itertools.count()


@pytest.mark.slow
def test_a_corpus_keeps_its_promises_through_any_sequence(hub, push, tmp_path_factory):
    seen = Counter()
    with ThreadPoolExecutor(1) as threads:
        run_state_machine_as_test(
            lambda: Life(tmp_path_factory.mktemp("life"), hub, push, threads, seen),
            settings=settings(max_examples=12, stateful_step_count=8),
        )
    assert set(seen) == {"excluded", "not_selected", "audio_leak", "held_out_group", "pushes"}
