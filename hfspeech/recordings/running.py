"""Working through the recordings, some at once, with progress in hours of audio."""

import functools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import soundfile
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from hfspeech.audio import locations
from hfspeech.recordings.journal import ProgressFile
from hfspeech.recordings.options import SegmentOptions
from hfspeech.recordings.recording import InputRecording, Outcome
from hfspeech.recordings.segmenter import Segmenter

HOUR = 3600
_TYPICAL_BYTES_PER_SECOND = 16_000
_QUEUED_PER_WORKER = 8


def outcomes(
    recordings: Sequence[InputRecording], options: SegmentOptions, progress_file: ProgressFile | None = None
) -> Iterator[tuple[InputRecording, Outcome]]:
    """In the order of the recordings. Workers are threads: they share one model, whose work releases the GIL."""
    segmenter, workers = Segmenter(options), options.workers
    hours = [_rough_seconds(recording) / HOUR for recording in recordings]
    bar = Progress(
        TextColumn("Segmenting"),
        BarColumn(),
        TextColumn("{task.completed:,.2f}/{task.total:,.2f} hours"),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, force_jupyter=False),
        redirect_stdout=False,
    )
    task, stopping = bar.add_task("", total=sum(hours)), threading.Event()
    shares = [0.0] * len(recordings)

    def on_progress(index: int, share: float) -> None:
        if stopping.is_set():
            raise CancelledError
        bar.advance(task, (share - shares[index]) * hours[index])
        shares[index] = share

    def work(index: int) -> Outcome:
        recording = recordings[index]
        outcome = progress_file.get(recording) if progress_file else None
        if outcome is None:
            outcome = segmenter(recording, functools.partial(on_progress, index))
            if progress_file:
                progress_file.put(recording, outcome)
        on_progress(index, 1.0)
        return outcome

    running = deque[Future[Outcome]]()
    with bar, ThreadPoolExecutor(workers) as pool:
        try:
            for index, recording in enumerate(recordings):
                stop = min(index + workers * _QUEUED_PER_WORKER, len(recordings))
                running.extend([pool.submit(work, later) for later in range(index + len(running), stop)])
                yield recording, running.popleft().result()
        finally:
            stopping.set()  # each worker stops at the end of its block
            pool.shutdown(cancel_futures=True)


def _rough_seconds(recording: InputRecording) -> float:
    """Without decoding anything, as it is only for the progress bar."""
    source = recording.audio.source
    if recording.audio.duration is not None:
        return max(recording.audio.duration, 0)
    if isinstance(source, bytes):
        return len(source) / _TYPICAL_BYTES_PER_SECOND
    size = locations.member_size(source) or locations.stamp(source)[0]
    try:
        return min(soundfile.info(source).duration, size) if size else 0.0  # a header may overstate it wildly
    except (soundfile.LibsndfileError, TypeError, UnicodeError):
        return size / _TYPICAL_BYTES_PER_SECOND
