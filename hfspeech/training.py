"""From a corpus's rows to a model's batches."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import soundfile

from hfspeech import columns
from hfspeech.added.registry import added_stages
from hfspeech.audio import waveform
from hfspeech.errors import HfspeechError, import_extra, warn
from hfspeech.features.extractor import SpeechFeatureExtractor, front_end_of
from hfspeech.padding import pad, pad_column
from hfspeech.text.stock import is_whisper

_MASKS = 2  # of each kind; SpecAugment's LibriSpeech policy, scaled to the input
_FREQUENCY_MASK, _TIME_MASK = 0.2, 0.05


class Collator:
    """Pads a list of rows into a batch, for `Trainer` or a `DataLoader`.

    Stored features give `input_features` and `attention_mask`. Given a stock `processor`, such as Whisper's, that
    model's inputs are computed from `audio` instead. `labels` are padded with -100. The synthesis columns are padded
    with 0, beside `phone_mask`; kept audio becomes `waveform` and `waveform_mask`. `spec_augment` masks
    `input_features` at random, by `seed`. `return_tensors` is "pt" or "np".
    """

    def __init__(
        self, processor: Any = None, *, return_tensors: str = "pt", spec_augment: bool = False, seed: int = 0
    ) -> None:
        if return_tensors not in ("pt", "np"):
            raise HfspeechError(f"return_tensors is 'pt' or 'np', not {return_tensors!r}.")
        if return_tensors == "pt":
            import_extra("torch", "train", "Collator, unless given return_tensors='np',")
        extractor = getattr(processor, "feature_extractor", processor)
        is_stock = hasattr(extractor, "sampling_rate") and not isinstance(extractor, SpeechFeatureExtractor)
        self._stock = extractor if is_stock else None
        self._tokenizer = getattr(processor, "tokenizer", processor)
        self._return_tensors, self._spec_augment, self._seed = return_tensors, spec_augment, seed
        self._calls = 0
        phone_ids = replace(columns.PHONE_IDS, padding=getattr(self._tokenizer, "pad_id", 0))
        self._columns = [phone_ids, columns.TONE_IDS, columns.DURATION_LABELS]
        if isinstance(extractor, SpeechFeatureExtractor):  # only it can tell an added column from a user's own
            self._columns += [stage.column for stage in added_stages(extractor.added, front_end_of(extractor), {})]

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = self._stored_inputs(rows) if self._stock is None else self._stock_inputs(rows)
        if self._spec_augment:
            self._augment(batch)
        if "labels" in rows[0]:
            batch |= pad_column(columns.LABELS, [self._labels(row) for row in rows])
        for column in self._columns:
            if column.name in rows[0]:
                batch |= pad_column(column, [row[column.name] for row in rows])
        if self._return_tensors == "np":
            return batch
        import torch

        return {name: torch.from_numpy(array) for name, array in batch.items()}

    def _stored_inputs(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        batch: dict[str, np.ndarray] = {}
        if "input_features" in rows[0]:
            batch |= pad_column(columns.INPUT_FEATURES, [row["input_features"] for row in rows])
        # A recogniser with features has no use for the audio, and would refuse the extra arguments.
        if "audio" in rows[0] and not ("labels" in rows[0] and batch):
            batch["waveform"], batch["waveform_mask"] = pad([_decode(row)[0] for row in rows], np.float32)
        return batch

    def _stock_inputs(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        if "audio" not in rows[0]:
            raise HfspeechError(
                "A stock processor needs the rows' `audio`. Prepare the corpus with --features none, and give "
                "TrainingArguments remove_unused_columns=False, or Trainer drops that column."
            )
        assert self._stock is not None
        rate = self._stock.sampling_rate
        clips = [waveform.resample(*_decode(row), rate) for row in rows]
        padding = "max_length" if hasattr(self._stock, "n_samples") else True  # Whisper takes exactly 30 s
        inputs = self._stock(clips, sampling_rate=rate, padding=padding, return_tensors="np")
        return {name: np.asarray(array) for name, array in inputs.items()}

    def _labels(self, row: Mapping[str, Any]) -> Any:
        labels = row["labels"]
        # Whisper puts the start token in front by itself when it shifts the labels.
        return labels[1:] if is_whisper(self._tokenizer) and labels[0] == self._tokenizer.prefix_tokens[0] else labels

    def _augment(self, batch: dict[str, np.ndarray]) -> None:
        if "input_features" not in batch:
            raise HfspeechError("SpecAugment needs `input_features`. wav2vec2 masks by itself: set its mask_time_prob.")
        # A DataLoader's workers each start every epoch from a copy of this object, but with a seed of their own.
        torch = sys.modules.get("torch")
        worker = torch and torch.utils.data.get_worker_info()
        generator = np.random.default_rng([self._seed, self._calls, worker.seed if worker else 0])
        self._calls += 1
        features = batch["input_features"]
        features = features.swapaxes(1, 2) if hasattr(self._stock, "n_samples") else features
        mask = batch.get("attention_mask")
        for row, matrix in enumerate(features):
            matrix = matrix if mask is None else matrix[: mask[row].sum()]
            filler = matrix.mean()
            for view, share in ((matrix, _TIME_MASK), (matrix.T, _FREQUENCY_MASK)):
                for width in generator.integers(0, int(share * len(view)), _MASKS, endpoint=True):
                    start = generator.integers(0, len(view) - width, endpoint=True)
                    view[start : start + width] = filler


def _decode(row: Mapping[str, Any]) -> tuple[np.ndarray, int]:
    # NumPy formatting drops a byte string's trailing zeros, and a FLAC's checksum may end in them.
    content = bytes(row["audio"]["bytes"]) + b"\0\0"
    samples, rate = soundfile.read(io.BytesIO(content), dtype="float32")
    return waveform.to_mono_float(samples), rate


class DurationBatchSampler:
    """Batches of rows of like length, for a `DataLoader`'s `batch_sampler`. Only `length_column` is read.

    A batch's rows times its longest row stay within `max_length`, in that column's unit. Each row comes once an
    epoch, in an order fixed by `seed` and `set_epoch`, and every rank gets the same number of batches.
    """

    def __init__(
        self,
        dataset: Any,
        max_length: float,
        *,
        length_column: str = "length",
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if length_column not in dataset.column_names:
            raise HfspeechError(f"There is no column {length_column!r}. Name the lengths with length_column=.")
        if not 0 <= rank < world_size or not max_length > 0:
            raise HfspeechError("max_length must be positive, and rank from 0 to world_size - 1.")
        column = dataset.select_columns(length_column).with_format("arrow")[:][length_column]
        self._lengths = column.to_numpy().astype(np.float64)
        if too_long := int((self._lengths > max_length).sum()):
            warn(f"{too_long} rows are longer than max_length. Each gets a batch of its own.")
        self._max_length, self._shuffle, self._seed = max_length, shuffle, seed
        self._rank, self._world_size = rank, world_size
        self._epoch = self._handed_out = self._resume_at = 0
        self._batches = self._make_batches()

    def _make_batches(self) -> list[np.ndarray]:
        generator = np.random.default_rng([self._seed, self._epoch])
        # A little noise changes which rows meet from epoch to epoch, at the price of 1% or 2% of padding.
        noise = generator.uniform(0.98, 1.02, len(self._lengths)) if self._shuffle else 1
        order = np.argsort(self._lengths * noise, kind="stable")
        starts, longest = [0], 0.0
        for position, length in enumerate(self._lengths[order].tolist()):
            longest = max(longest, length)
            if position > starts[-1] and longest * (position - starts[-1] + 1) > self._max_length:
                starts.append(position)
                longest = length
        batches = np.split(order, starts[1:]) if len(order) else []
        while len(batches) % self._world_size:  # ranks must take the same number of steps
            largest = max(range(len(batches)), key=lambda index: len(batches[index]))
            if len(batches[largest]) < 2:
                raise HfspeechError(f"The rows cannot be shared evenly by {self._world_size} ranks. Raise max_length.")
            batches[largest : largest + 1] = np.array_split(batches[largest], 2)
        shuffled = generator.permutation(len(batches)) if self._shuffle else range(len(batches))
        return [batches[index] for index in shuffled][self._rank :: self._world_size]

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._handed_out, self._resume_at = epoch, 0, 0
            self._batches = self._make_batches()

    def state_dict(self) -> dict[str, int]:
        """`batches` counts those handed out. A loader with workers runs ahead: store your own count of steps there."""
        return {"epoch": self._epoch, "batches": self._handed_out}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next pass skips the batches that were done."""
        self.set_epoch(state["epoch"])
        self._handed_out = self._resume_at = state["batches"]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        self._handed_out, self._resume_at = self._resume_at, 0
        for batch in self._batches[self._handed_out :]:
            self._handed_out += 1
            yield batch.tolist()
