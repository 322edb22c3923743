"""Batches of rows of like length, for a `DataLoader` or a `Trainer`."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from hfspeech.errors import HfspeechError, warn

if TYPE_CHECKING:
    from datasets import Dataset
    from transformers import Trainer

_TRIAL_EPOCHS = 8


class DurationBatchSampler:
    """Batches of rows of like length, for a `DataLoader`'s `batch_sampler`, or for a `Trainer` through `attach`.

    A batch's rows times its longest row stay within `max_length`, in the unit of `length_column`, which is the
    only column that is read. Each row comes once an epoch, in an order fixed by `seed` and `set_epoch`, and every rank
    gets the same number of batches.

    >>> rows = read_manifest("sample/test.jsonl")
    >>> len(DurationBatchSampler(rows, max_length=5, length_column="duration"))
    2
    """

    def __init__(
        self,
        dataset: "Dataset",
        max_length: float,
        *,
        length_column: str = "length",
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if not hasattr(dataset, "__len__"):
            raise HfspeechError(
                "DurationBatchSampler picks rows by their position, which a stream does not allow. Load the corpus "
                "without streaming=True; or keep the stream, call its shuffle(), and train with a fixed "
                "per_device_train_batch_size and max_steps."
            )
        if isinstance(dataset, Mapping):
            raise HfspeechError("DurationBatchSampler takes one split, such as dataset['train'].")
        if length_column not in dataset.column_names:
            raise HfspeechError(f"There is no column {length_column!r}. Name the lengths with length_column=.")
        if not 0 <= rank < world_size or not max_length > 0:
            raise HfspeechError("max_length must be positive, and rank from 0 to world_size - 1.")
        column = dataset.select_columns(length_column).with_format("arrow")[:][length_column]
        lengths = column.to_numpy()
        if len(lengths) and (lengths.dtype.kind not in "iuf" or np.isnan(lengths).any()):
            raise HfspeechError(f"{length_column!r} must hold a number in every row. Name another with length_column=.")
        self._lengths = lengths.astype(np.float64)
        if too_long := int((self._lengths > max_length).sum()):
            warn(f"{too_long} rows are longer than max_length. Each gets a batch of its own.")
        self._max_length, self._shuffle, self._seed = max_length, shuffle, seed
        self._rank, self._world_size = rank, world_size
        self._epoch = self._handed_out = self._resume_at = 0
        self._longest_epoch: list[np.ndarray] | None = None  # once set, every epoch has as many batches
        self._batches = self._make_batches()

    def _group(self, generator: np.random.Generator) -> list[np.ndarray]:
        """The rows of each batch, from the shortest rows to the longest."""
        # A little noise changes which rows meet from epoch to epoch, at the price of 1% or 2% of padding.
        noise = generator.uniform(0.98, 1.02, len(self._lengths)) if self._shuffle else 1
        order = np.argsort(self._lengths * noise, kind="stable")
        starts, longest = [0], 0.0
        for position, length in enumerate(self._lengths[order].tolist()):
            longest = max(longest, length)
            if position > starts[-1] and longest * (position - starts[-1] + 1) > self._max_length:
                starts.append(position)
                longest = length
        return np.split(order, starts[1:]) if len(order) else []

    def _generator(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, epoch])

    def _make_batches(self) -> list[np.ndarray]:
        generator = self._generator(self._epoch)
        batches = self._group(generator)
        if self._longest_epoch and len(batches) > len(self._longest_epoch):
            batches = list(self._longest_epoch)
        wanted = len(self._longest_epoch or batches)
        while len(batches) < wanted or len(batches) % self._world_size:  # ranks must take the same number of steps
            largest = max(range(len(batches)), key=lambda index: len(batches[index]))
            if len(batches[largest]) < 2:
                raise HfspeechError(f"The rows cannot be shared evenly by {self._world_size} ranks. Raise max_length.")
            batches[largest : largest + 1] = np.array_split(batches[largest], 2)
        shuffled = generator.permutation(len(batches)) if self._shuffle else range(len(batches))
        return [batches[index] for index in shuffled][self._rank :: self._world_size]

    def attach(self, trainer: "Trainer") -> "Trainer":
        """Make `trainer` train on these batches, in place of its fixed batch size, and return it.

        The sampler must have been made from the trainer's `train_dataset`. It takes its rank from the trainer, and
        follows its epochs and checkpoints. The trainer's collator receives whole rows.

            DurationBatchSampler(rows, max_length=120, length_column="duration").attach(trainer).train()
        """
        from torch.utils.data import DataLoader
        from transformers import TrainerCallback

        rows, args, sampler = trainer.train_dataset, trainer.args, self
        if not hasattr(rows, "__len__") or len(rows) != len(self._lengths):
            raise HfspeechError("The sampler was made from other rows. Make it from the trainer's train_dataset.")
        self._rank, self._world_size = args.process_index, args.world_size
        # Trainer counts an epoch's steps once, and would leave out the batches of a later epoch that had more.
        self._longest_epoch = max((self._group(self._generator(epoch)) for epoch in range(_TRIAL_EPOCHS)), key=len)
        self._batches = self._make_batches()

        def make_loader() -> DataLoader:
            return DataLoader(
                rows,
                batch_sampler=self,
                collate_fn=trainer.data_collator,
                num_workers=args.dataloader_num_workers,
                pin_memory=args.dataloader_pin_memory,
                persistent_workers=args.dataloader_persistent_workers,
                prefetch_factor=args.dataloader_prefetch_factor,
            )

        class FollowEpochs(TrainerCallback):
            def on_epoch_begin(self, *_: object, **__: object) -> None:
                sampler.set_epoch(int(trainer.state.epoch or 0))

        trainer.get_train_dataloader = make_loader
        trainer.add_callback(FollowEpochs())
        return trainer

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Call it before each epoch."""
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
