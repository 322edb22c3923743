"""From a corpus's rows to a model's batches."""

from hfspeech.training.collator import Collator
from hfspeech.training.sampler import DurationBatchSampler

__all__ = ["Collator", "DurationBatchSampler"]
