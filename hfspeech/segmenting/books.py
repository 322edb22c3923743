"""Chapters that share one book. Each lacks most of its text, and only what all of them lack was not spoken."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from hfspeech.segmenting.long_audio import InputRecording, Outcome, RejectLine
from hfspeech.segmenting.pieces import Omission
from hfspeech.segmenting.segmenter import CHARACTERS, as_reject
from hfspeech.segmenting.speaker_labels import script_words


class Books:
    def __init__(self, recordings: Sequence[InputRecording]) -> None:
        self._last_chapters = {one.text: one for one in recordings if one.shares_text}
        self._lacking: dict[str, list[list[Sequence[int]]]] = {text: [] for text in self._last_chapters}

    def settled(self, recording: InputRecording, outcome: Outcome) -> Outcome:
        """A chapter's outcome without the text that it lacks. The last chapter's has that of the whole book."""
        if not recording.shares_text:
            return outcome
        if not outcome.failure:
            lacking = [reject[CHARACTERS] for reject in outcome.rejects if CHARACTERS in reject]
            self._lacking[recording.text].append(lacking)
        rejects = [reject for reject in outcome.rejects if CHARACTERS not in reject]
        if recording is self._last_chapters[recording.text]:
            rejects += self._unspoken(recording)
        return replace(outcome, rejects=rejects)

    def _unspoken(self, last: InputRecording) -> Iterator[RejectLine]:
        chapters = self._lacking[last.text]
        if not chapters:
            return
        text = "".join(word.text for word in script_words(last.text))
        lacked_by = np.zeros(len(text), np.int32)
        for start, stop in (span for chapter in chapters for span in chapter):
            lacked_by[start:stop] += 1
        edges = np.flatnonzero(np.diff(lacked_by == len(chapters), prepend=False, append=False))
        book = replace(last, id=str(PurePosixPath(last.source).with_suffix("")))
        for start, stop in edges.reshape(-1, 2):
            yield as_reject(Omission("not_spoken", "this text was found in no recording", text[start:stop]), book)
