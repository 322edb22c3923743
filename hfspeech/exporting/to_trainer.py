"""Any trainer of `trainers.py`: WAV files, its lists, and a record of the rows that it would skip or cut."""

import math
import re
import shlex
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from hfspeech.audio import waveform
from hfspeech.checking import phrases
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.exporting.common import UNKNOWN_SPEAKER, ExportRow, JsonRecord, LoadedCorpus, Output
from hfspeech.exporting.trainer_lists import Entry, Stems, list_names, write_lists
from hfspeech.exporting.trainers import LINE_BREAKS, Trainer
from hfspeech.languages import language_code
from hfspeech.progress import tell
from hfspeech.splits import Role, with_role
from hfspeech.stages.segments import COPY_SUFFIX

LEFT_OUT, REFERENCE = "left_out.jsonl", "reference.wav"
_NAMES = 5


def write(trainer: Trainer, corpus: LoadedCorpus, output: Output) -> None:
    _refuse_unfit(trainer, corpus, output)
    export, layout = _Export(trainer, corpus, output), trainer.layout
    for split in corpus.splits:
        for row in corpus.stored_rows(split):
            export.add(split, row)
    if layout.training_list not in export.lists:
        lost = [record for record in export.left_out if record["split"] in export.training]
        raise HfspeechError(f"{trainer.title} can take none of the training rows. {_account(lost)}")
    if trainer.takes("reference"):
        export.choose_reference()

    written = write_lists(layout, export.lists, output)
    tell(f"Wrote {', '.join(f'{name} ({_rows(rows)})' for name, rows in written.items())}.")
    if export.left_out:
        output.json_lines(LEFT_OUT, export.left_out)
        warn(f"Left out {_rows(len(export.left_out))}, as listed in {LEFT_OUT}. {_account(export.left_out)}")
    if layout.validation_list and layout.validation_list not in written:
        _warn_of_no_validation(trainer, corpus, export.left_out)
    if trainer.needs_numbers_in_words:
        _warn_of_digits(trainer, [entry for entries in export.lists.values() for entry in entries])
    _warn_of_upsampling(trainer, corpus)


class _Export:
    """Writes each row's clip, and keeps its entry or the reason for leaving it out."""

    def __init__(self, trainer: Trainer, corpus: LoadedCorpus, output: Output) -> None:
        self.trainer, self.corpus, self.output = trainer, corpus, output
        roles = {split: corpus.stored.roles[split] for split in corpus.splits}
        self.training = with_role(roles, Role.TRAINING)
        self.lists: dict[str, list[Entry]] = defaultdict(list)
        self.left_out: list[JsonRecord] = []
        self._list_names, self._stems = list_names(trainer.layout, roles), Stems()
        self._rate = trainer.rate or corpus.rate
        self._language = _stated_language(corpus)
        self._voices = _voices(trainer, corpus, self.training)
        self._training_clips: list[tuple[str, str]] = []  # each one's id and path

    def add(self, split: str, row: ExportRow) -> None:
        assert row.samples is not None and row.text is not None
        samples = waveform.resample(waveform.to_float(row.samples), self.corpus.rate, self._rate)
        language = (row.language if self.corpus.stored.has_column("language") else None) or self._language
        fault = self._misfit(split, row) or _language_fault(self.trainer, language)
        if fault := fault or _limit_fault(self.trainer, row.id, row.text, language, samples, self._rate):
            self.left_out.append({"split": split, "id": row.id, "reason": fault.reason, "detail": fault.detail})
            return
        name, stem = self._list_names[split], self._stems.new(row.id)
        folder = Path(name).parent.name if self.trainer.layout.folder_for_each_split else "wavs"
        path = f"{folder}/{stem}.wav"
        self.output.path(path).write_bytes(waveform.encode(samples, self._rate, "WAV"))
        self._training_clips += [(row.id, path)] if split in self.training else []
        self.lists[name].append(
            {
                "stem": stem,
                "name": f"{stem}.wav",
                "path": path,
                "absolute_path": self.output.final_path(path),
                "text": row.text,
                "speaker": row.speaker or UNKNOWN_SPEAKER,
                "language": language or "",
                "reference": self.output.final_path(REFERENCE),
            }
        )

    def _misfit(self, split: str, row: ExportRow) -> RowError | None:
        if split not in self._list_names:
            return RowError("unused_split", f"the split {split!r} is neither for training nor held out")
        if self.trainer.takes("reference") and row.speaker not in self._voices:
            return RowError("other_speaker", "its speaker is not that of the reference clip")
        return None

    def choose_reference(self) -> None:
        from hfspeech.exporting import reference_clip  # loads Numba

        chosen = reference_clip.best(
            [reference_clip.candidate(row_id, self.output.path(path)) for row_id, path in self._training_clips]
        )
        shutil.copyfile(chosen.path, self.output.path(REFERENCE))
        tell(f"{REFERENCE} is {chosen.id}, of {chosen.seconds:.1f} s. Listen to it: the model takes its voice from it.")


def _refuse_unfit(trainer: Trainer, corpus: LoadedCorpus, output: Output) -> None:
    if lacking := [name for name in ("audio", "text") if not corpus.stored.has_column(name)]:
        raise HfspeechError(
            f"{trainer.title} needs audio and text, and the corpus has no {lacking[0]}. Prepare it with --unit text."
        )
    if not any(corpus.stored.roles[split] is Role.TRAINING for split in corpus.splits):
        raise HfspeechError(
            f"The corpus has no training rows, only {', '.join(corpus.splits)}. To train on those, prepare it from "
            "train=MANIFEST."
        )
    names_folder = trainer.layout.syntax == "bare" and trainer.takes("absolute_path")
    if names_folder and set(str(output.target)) & set(f"|{LINE_BREAKS}"):
        raise HfspeechError(f"{trainer.title} cannot read a path with `|` or a line break. Choose another --out.")


def _stated_language(corpus: LoadedCorpus) -> str | None:
    """For the rows that name none."""
    stated = corpus.stored.settings["language"]
    return language_code(stated[0]) if len(stated) == 1 else None


def _voices(trainer: Trainer, corpus: LoadedCorpus, training: list[str]) -> set[str | None]:
    """The training rows' speakers. One reference clip cannot stand for several."""
    rows = Counter(speaker for split in training for speaker in corpus.values("speaker", split))
    if trainer.is_for_one_voice and len(rows) > 1:
        told = [f"{name or 'no speaker'} ({_rows(count)})" for name, count in rows.most_common(_NAMES)]
        first = next(name for name, _ in rows.most_common() if name)
        message = (
            f"{trainer.title} is for one voice, and the training rows have {len(rows):,}: {', '.join(told)}"
            f"{', and more' if len(rows) > _NAMES else ''}. Prepare a corpus for one, as with "
            f"--where {shlex.quote(f'speaker = {first}')}."
        )
        if trainer.takes("reference"):
            raise HfspeechError(message)
        warn(message)
    elif trainer.is_for_one_voice and set(rows) == {None}:
        warn(
            f"{trainer.title} is for one voice, and the rows name no speaker. If they may hold several, cut the "
            "recordings with `hfspeech segment --like CLIP`, or choose one after `--speakers`."
        )
    return set(rows)


def _language_fault(trainer: Trainer, language: str | None) -> RowError | None:
    if language is None and trainer.takes("language"):
        return RowError("wrong_language", "it names no language; prepare the corpus with --language")
    if language and trainer.languages and language not in trainer.languages:
        return RowError("wrong_language", f"it is in {language}, and not in {', '.join(trainer.languages)}")
    return None


def _limit_fault(
    trainer: Trainer, name: str, text: str, language: str | None, samples: np.ndarray, rate: int
) -> RowError | None:
    seconds, most = len(samples) / rate, trainer.max_characters_in.get(language or "", trainer.max_characters)
    # The longest row, at this one's pace, that is within both limits.
    fitting = min(trainer.max_seconds, math.floor(seconds * most / len(text)) if len(text) > most else math.inf)
    if copy := re.search(COPY_SUFFIX, name):  # its source is shorter or longer
        fitting = math.floor(10 * min(fitting, 1e9) * float(copy[0].removeprefix("-sp"))) / 10
    cut = f"cut its recording with `hfspeech segment --max-duration {max(fitting, 1):g}`"
    if seconds > trainer.max_seconds:
        return RowError("too_long", f"it lasts {seconds:.2f} s, over the limit of {trainer.max_seconds:g} s; {cut}")
    if seconds < trainer.min_seconds:
        return RowError(
            "too_short",
            f"it lasts {math.floor(seconds * 100) / 100:.2f} s, under the limit of {trainer.min_seconds:g} s",
        )
    if len(text) > most:
        return RowError("text_too_long", f"it has {len(text)} characters, over the limit of {most}; {cut}")
    if not text.strip():
        return RowError("empty_text", "it has no transcript")
    if bad := next((character for character in text if character in trainer.bad_characters), None):
        return RowError("bad_text", f"its text has {bad!r}, which {trainer.title} cannot take; correct the transcript")
    if trainer.rejects_silence and not samples.any():
        return RowError("silent", "it has no sound")
    return None


def _account(left_out: list[JsonRecord]) -> str:
    """Each reason's count, with an example."""
    counts = Counter(record["reason"] for record in left_out)
    first = {record["reason"]: record for record in reversed(left_out)}
    return " ".join(
        f"{reason}: {_rows(rows)}, such as {first[reason]['id']!r}: {first[reason]['detail']}."
        for reason, rows in counts.most_common()
    )


def _warn_of_no_validation(trainer: Trainer, corpus: LoadedCorpus, left_out: list[JsonRecord]) -> None:
    if lost := [record for record in left_out if corpus.stored.roles[record["split"]] is Role.HELD_OUT]:
        remedy = f"Those of {lost[0]['split']!r} were all left out, so mend that to get the file. {_account(lost)}"
    else:
        remedy = (
            "To get that file, prepare the corpus again with --overwrite --split dev=0.05, and with --split-by text "
            "if its rows are all from one recording."
        )
    warn(
        f"There are no held-out rows for {trainer.layout.validation_list}, so {trainer.title} must be told to hold "
        f"some out itself. {remedy}"
    )


def _warn_of_digits(trainer: Trainer, entries: list[Entry]) -> None:
    """Only the audio tells how a number was said, so we cannot write it out."""
    if numbered := [entry for entry in entries if re.search(r"\d", entry["text"])]:
        warn(
            f"{trainer.title} takes numbers as words, and there are digits in {_rows(len(numbered))}, such as "
            f"{numbered[0]['name']}. Write what is said in the manifest, or prepare the corpus with --normalize "
            "numbers, which takes the likeliest reading."
        )


def _warn_of_upsampling(trainer: Trainer, corpus: LoadedCorpus) -> None:
    rate = trainer.rate or 0
    sources = sum((Counter(split.get("sampling_rates", {})) for split in corpus.stored.splits.values()), Counter())
    lower = {int(source): rows for source, rows in sources.items() if int(source) < rate}
    if corpus.rate < rate and any(int(source) > corpus.rate for source in sources):
        warn(
            f"{trainer.title} trains at {rate} Hz, and the corpus was brought down to {corpus.rate} Hz, so the voice "
            f"will sound duller than its source. Prepare it with --unit text --sampling-rate {rate}."
        )
    elif lower:
        warn(
            f"{trainer.title} trains at {rate} Hz, and the source of {_rows(sum(lower.values()))} has less, down to "
            f"{min(lower)} Hz. Upsampling adds nothing above {phrases.kilohertz(min(lower) / 2)}, so the voice may "
            "sound dull. Use better recordings if you have them."
        )


def _rows(count: int) -> str:
    return phrases.count(count, "row")
