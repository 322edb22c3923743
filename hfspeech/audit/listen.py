"""Transcripts that do not match their audio, by the ear of a Hugging Face recogniser."""

from collections.abc import Callable

import numpy as np

from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader
from hfspeech.audit.groups import Group
from hfspeech.errors import HfspeechError, first_line, import_extra
from hfspeech.progress import progress_bar
from hfspeech.scan.result import Scan
from hfspeech.stages.segments import segments
from hfspeech.text.normalize import normalizer

MISMATCH_ERROR_RATE = 0.45  # between the worst right transcript and the best wrong one in docs/check.md
_WINDOW_SECONDS = 30  # Whisper's limit; it also bounds attention's memory

Recogniser = Callable[[np.ndarray, int], str]


def load_recogniser(model: str) -> Recogniser:
    for module in ("torch", "jiwer"):
        import_extra(module, "train", "--listen")
    from transformers import pipeline

    try:
        pipe = pipeline("automatic-speech-recognition", model=model, trust_remote_code=False)
    except (OSError, ValueError, KeyError) as error:
        cause = first_line(error)
        raise HfspeechError(f"Cannot load the recogniser {model!r}: {cause} Try facebook/wav2vec2-base-960h.") from None
    model_rate = pipe.feature_extractor.sampling_rate

    def recognise(samples: np.ndarray, rate: int) -> str:
        samples = waveform.resample(samples, rate, model_rate)
        samples = np.pad(samples, (0, max(0, model_rate // 4 - len(samples))))  # too short for the convolutions
        windows = np.array_split(samples, -(-len(samples) // (_WINDOW_SECONDS * model_rate)))
        return " ".join(pipe(window)["text"].strip() for window in windows)

    return recognise


def mismatches(scan: Scan, recognise: Recogniser) -> Group:
    import jiwer

    plain = normalizer(["nfkc", "lower", "punctuation"])
    positions = np.flatnonzero(scan.table["audio_hash"].is_valid())
    flagged: dict[int, tuple[float, str]] = {}
    with progress_bar("Listening", len(positions)) as advance, AudioReader() as reader:
        for position, row in scan.originals(positions):
            clip = segments(row)[0].read(reader)
            heard, written = recognise(clip.samples, clip.rate), plain(row["text"][0].as_py())
            error_rate = jiwer.cer(written, plain(heard))
            if error_rate > MISMATCH_ERROR_RATE:
                flagged[position] = error_rate, heard
            advance(1)
    worst_first = np.array(sorted(flagged, key=lambda position: -flagged[position][0]), int)
    return Group(
        "transcript_mismatch", worst_first, lambda at: 'character error rate {:.2f}; heard "{}"'.format(*flagged[at])
    )
