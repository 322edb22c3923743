"""Writing an export's files."""

import gzip
import io
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import soundfile

from hfspeech.corpus.toolkits.corpus import LoadedCorpus
from hfspeech.files import replacing, write_text

JsonRecord = dict[str, Any]


@dataclass(frozen=True)
class Output:
    """Files are written under `staging`, and manifests name them by where they will end up, under `target`."""

    staging: Path
    target: Path

    def path(self, name: str) -> Path:
        """Where to write `name` now."""
        path = self.staging / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def final_path(self, name: str) -> str:
        return str(self.target / name)

    # Audio and arrays are encoded in memory, as neither library reports a full disk as an OSError without fail.
    def audio(self, name: str, samples: np.ndarray, rate: int) -> str:
        buffer = io.BytesIO()
        soundfile.write(buffer, samples, rate, format="WAV")
        self.path(name).write_bytes(buffer.getbuffer())
        return self.final_path(name)

    def array(self, name: str, array: np.ndarray) -> str:
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(array))
        self.path(name).write_bytes(buffer.getbuffer())
        return self.final_path(name)

    def lines(self, name: str, lines: Iterable[str]) -> None:
        write_text(self.path(name), "".join(f"{line}\n" for line in lines))

    def numbered_lines(self, name: str, symbols: Iterable[str]) -> None:
        self.lines(name, (f"{symbol} {index}" for index, symbol in enumerate(symbols)))

    def json_lines(self, name: str, records: Iterable[JsonRecord]) -> None:
        opener = gzip.open if name.endswith(".gz") else open
        with replacing(self.path(name)) as path, opener(path, "wb") as file:
            for record in records:
                file.write(f"{json.dumps(present(record), default=str)}\n".encode())

    def vocabulary(self, corpus: LoadedCorpus, *, numbered: bool, spm_name: str = "bpe.model") -> None:
        """`tokens.txt` with ids or `vocab.txt` without, and the SentencePiece model and tones where there are any."""
        if corpus.tokens and numbered:
            self.numbered_lines("tokens.txt", corpus.tokens)
        elif corpus.tokens:
            self.lines("vocab.txt", corpus.tokens)
        for ours, theirs in (("spm.model", spm_name), ("tones.txt", "tones.txt")):
            if ours in corpus.files:
                shutil.copyfile(corpus.folder / ours, self.path(theirs))


def present(record: Mapping[str, Any]) -> JsonRecord:
    return {key: value for key, value in record.items() if value is not None}


def one_word(name: str) -> str:
    """For a file whose fields are parted by whitespace: `one_word("Ann Lee")` is `"Ann%20Lee"`."""
    return re.sub(r"[\s\x00-\x1f\x7f]", lambda match: quote(match[0]), name)
