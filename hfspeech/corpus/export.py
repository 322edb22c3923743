"""`hfspeech export`: a prepared corpus in another toolkit's layout."""

from collections.abc import Callable
from pathlib import Path

from hfspeech.corpus.staging import staged
from hfspeech.corpus.toolkits import kaldi, lhotse, nemo, paddlespeech, parakeet, piper
from hfspeech.corpus.toolkits.corpus import LoadedCorpus
from hfspeech.corpus.toolkits.output import Output
from hfspeech.errors import HfspeechError, RunError
from hfspeech.files import PathLike, expanded
from hfspeech.stored.corpus import StoredCorpus

TOOLKITS: dict[str, Callable[[LoadedCorpus, Output], None]] = {
    "kaldi": kaldi.write,
    "nemo": nemo.write,
    "lhotse": lhotse.write,
    "paddlespeech": paddlespeech.write,
    "piper": piper.write,
    "parakeet": parakeet.write,
}


def export(corpus: PathLike, to: str, out: PathLike) -> Path:
    """Write a corpus in the layout that another toolkit trains from. The export is whole or absent.

    Features are exported as they are stored, so any CMVN is already applied; the statistics are for new audio.

    Args:
        corpus: A folder that `prepare` finished.
        to: `kaldi`, `nemo`, `lhotse` or `paddlespeech`; or for synthesis, `piper`, `parakeet` or `lhotse`.
        out: A new or empty folder.

    Returns:
        `out` as an absolute path: `export("corpus", "nemo", "nemo") / "train.jsonl"` is a manifest for NeMo.
    """
    if to.lower() not in TOOLKITS:
        raise HfspeechError(f"Cannot export to {to!r}. Choose from: {', '.join(TOOLKITS)}.")
    source, target = LoadedCorpus(StoredCorpus.open(corpus)), expanded(out).absolute()
    try:
        with staged(target) as folder:
            TOOLKITS[to.lower()](source, Output(folder, target))
    except OSError as error:
        cause = error.strerror or error
        raise RunError(f"Cannot write to {out}: {cause}. Nothing was exported. Mend that, and run it again.") from None
    return target
