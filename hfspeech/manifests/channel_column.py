"""Whether a table's channel numbers count from 0, as ours do. People count from 1, which would swap a call's sides."""

import contextlib

import pyarrow as pa

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import embedded, fields
from hfspeech.manifests.sources import Source


class ChannelColumn:
    """For one manifest. It stops rather than renumbers, as another list of the same data may hold nothing but 1."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._numbers: set[int] = set()
        self._has_skimmed = source.is_remote  # then the rows so far must do

    def check(self, key: str, columns: dict[str, pa.Array]) -> None:
        """`key` filled the channels. The files have been located."""
        if key[0] == "@" or fields.canonical(key) in fields.FIRST_CHANNELS or 0 in self._numbers:
            return
        self._numbers.update(columns["channel"].drop_null().unique().to_pylist())
        if not self._has_skimmed and 0 not in self._numbers:
            self._skim(key)
        if 0 in self._numbers or (highest := max(self._numbers, default=0)) < 2:
            return
        # In files of more channels, 1 and 2 may be either. `segment` writes NeMo's format, and counts from 0.
        is_in_doubt = {1, 2} <= self._numbers and self._source.format != "nemo"
        if any(count == highest or (is_in_doubt and count > 1) for count in _channel_counts(columns)):
            raise ManifestError(
                f"{self._source.place}: `{key}` goes up to {highest} and is never 0, so it may count from 1, while "
                "hfspeech counts from 0. If 1 is the first (left) channel, rename that column `channel_from_1` in "
                "each of your lists. If 0 is, rename it `channel_from_0`."
                + self._source.manifest.options.advice(" If it names no channel, pass --column channel=.", "")
            )

    def _skim(self, key: str) -> None:
        self._has_skimmed = True
        for record in self._source.unfiltered.skim([key]):
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # for its row to report
                if (number := fields.channel(record.get(key))) is not None:
                    self._numbers.add(number)
            if 0 in self._numbers:
                return


def _channel_counts(columns: dict[str, pa.Array]) -> set[int]:
    rows, counts = pa.table(columns).filter(columns["channel"].is_valid()), set()
    cells = (cell for name in ("audio", "audio_path") for cell in tables.values(rows, name))
    with AudioReader() as reader:
        for source in set(filter(None, map(embedded.audio_source, cells))):
            with contextlib.suppress(RowError):
                counts.add(reader.channels(source))
    return counts
