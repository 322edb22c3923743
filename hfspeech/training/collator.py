"""Padding rows into a batch."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hfspeech import columns
from hfspeech.errors import HfspeechError, import_extra
from hfspeech.features.extractor import SpeechFeatureExtractor, front_end_of
from hfspeech.files import PathLike
from hfspeech.models.catalogue import labeller_of, load_family
from hfspeech.models.checkpoint import LoadedModel
from hfspeech.models.family import Arrays, RecognitionFamily, Row, SynthesisFamily
from hfspeech.padding import pad_column
from hfspeech.stages.added import added_stages
from hfspeech.training.inputs import Augment, StockInputs, StoredInputs
from hfspeech.training.spec_augment import mask_at_random


class Collator:
    """Pads a list of rows into a batch, for `Trainer` or a `DataLoader`.

    With `model`, which is a transformers model, its folder or its name, the batch has exactly that model's arguments:

        batch = Collator(model="openai/whisper-tiny")(rows)  # input_features (rows, 80, 3000), labels (rows, tokens)

    Without it, stored features give `input_features`, `(rows, frames, bins)`, and `attention_mask`; given a stock
    `processor`, that model's inputs are computed from `audio` instead. `labels` are padded with -100. The synthesis
    columns are padded with 0, beside `phone_mask`; kept audio becomes `waveform` and `waveform_mask`.

    `augment(samples, sampling_rate)` changes each `(samples,)` float32 clip before its inputs are computed, as an
    audiomentations transform does. `spec_augment` masks `input_features` at random, by `seed`. `return_tensors` is
    "pt" or "np".

    >>> Collator(return_tensors="np")([{"labels": [5, 6]}, {"labels": [7]}])["labels"].tolist()
    [[5, 6], [7, -100]]
    """

    def __init__(
        self,
        processor: Any = None,
        *,
        model: PathLike | LoadedModel | None = None,
        augment: Augment | None = None,
        return_tensors: str = "pt",
        spec_augment: bool = False,
        seed: int = 0,
    ) -> None:
        if return_tensors not in ("pt", "np"):
            raise HfspeechError(f"return_tensors is 'pt' or 'np', not {return_tensors!r}.")
        if return_tensors == "pt":
            import_extra("torch", "train", "Collator, unless given return_tensors='np',")
        extractor = getattr(processor, "feature_extractor", processor)
        ours = extractor if isinstance(extractor, SpeechFeatureExtractor) else None
        stock = extractor if ours is None and hasattr(extractor, "sampling_rate") else None
        self._tokenizer = getattr(processor, "tokenizer", processor)
        self._start_token = labeller_of(self._tokenizer).start_token
        self._inputs = StockInputs(stock, augment) if stock else StoredInputs(ours, augment)
        self._model = None if model is None else load_family(model)
        if isinstance(self._model, RecognitionFamily):
            self._inputs = StockInputs(stock or self._model.load_extractor(), augment, self._model.min_batch_samples)
            self._start_token = self._start_token or self._model.start_token
        elif isinstance(self._model, SynthesisFamily):
            if augment or spec_augment:
                raise HfspeechError(f"{self._model.title} would learn to speak the augmented audio. Leave that out.")
            if ours:
                self._model.check_features(ours)
        self._return_tensors, self._spec_augment, self._seed = return_tensors, spec_augment, seed
        self._calls = 0
        phone_ids = replace(columns.PHONE_IDS, padding=getattr(self._tokenizer, "pad_id", 0))
        self._columns = [phone_ids, columns.TONE_IDS, columns.DURATION_LABELS]
        if ours:  # only it can tell an added column from a user's own
            self._columns += [stage.column for stage in added_stages(ours.added, front_end_of(ours), {})]

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        batch = self._model.batch(rows) if isinstance(self._model, SynthesisFamily) else self._batch(rows)
        if self._return_tensors == "np":
            return batch
        import torch

        return {name: torch.from_numpy(array) for name, array in batch.items()}

    def _batch(self, rows: Sequence[Row]) -> Arrays:
        batch = self._inputs(rows)
        if self._spec_augment:
            self._mask(batch)
        if "labels" in rows[0]:
            batch |= pad_column(columns.LABELS, [self._labels(row) for row in rows])
        if self._model is None:
            for column in self._columns:
                if column.name in rows[0]:
                    batch |= pad_column(column, [row[column.name] for row in rows])
        elif "phone_ids" in rows[0] and "labels" not in batch:
            raise HfspeechError(f"{self._model.title} trains on `labels`, but these rows have phones. Use --model.")
        return batch

    def _labels(self, row: Row) -> Sequence[int]:
        labels = row["labels"]
        # Whisper puts the start token in front by itself when it shifts the labels.
        return labels[1:] if self._start_token is not None and labels[0] == self._start_token else labels

    def _mask(self, batch: Arrays) -> None:
        if "input_features" not in batch:
            raise HfspeechError("SpecAugment needs `input_features`. wav2vec2 masks by itself: set its mask_time_prob.")
        # A DataLoader's workers each start every epoch from a copy of this object, but with a seed of their own.
        torch = sys.modules.get("torch")
        worker = torch and torch.utils.data.get_worker_info()
        generator = np.random.default_rng([self._seed, self._calls, worker.seed if worker else 0])
        self._calls += 1
        features = batch["input_features"]
        features = features.swapaxes(1, 2) if self._inputs.bins_first else features
        mask_at_random(features, batch.get("attention_mask"), generator)
