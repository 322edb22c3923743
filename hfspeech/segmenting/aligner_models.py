"""Loading a model that says when each letter was spoken."""

from hfspeech import hub
from hfspeech.errors import HfspeechError
from hfspeech.models import eight_bits
from hfspeech.models.catalogue import load_to_run
from hfspeech.models.ctc import CtcEncoder
from hfspeech.models.transducer import ParakeetTdt
from hfspeech.progress import tell
from hfspeech.segmenting.emissions import AcousticModel, spells_with_letters
from hfspeech.segmenting.segment_options import DOWNLOADS
from hfspeech.segmenting.timed_transcript import TranscriptAligner


def load_aligner(
    name: str, language: str | None = None, device: str | None = None
) -> AcousticModel | TranscriptAligner:
    from huggingface_hub import try_to_load_from_cache

    device = hub.choose_device(device)
    if name in DOWNLOADS and not try_to_load_from_cache(name, "model.safetensors"):
        tell(f"Downloading the aligner {name}, which takes {DOWNLOADS[name]}. It is kept for later runs.")
    family, model = load_to_run(name, device, "aligner")
    if not isinstance(family, CtcEncoder | ParakeetTdt):
        raise HfspeechError(f"{name} does not say when each word is spoken. Give --aligner a CTC model or a Parakeet.")
    with hub.loading("aligner", name, next(iter(DOWNLOADS))), hub.quietly():
        family.attune(model, language)
    if name in DOWNLOADS and eight_bits.is_faster(device):  # these two are known to hear as well so
        eight_bits.quantise(model)
    if isinstance(family, CtcEncoder) and spells_with_letters(family.tokenizer.get_vocab()):
        return AcousticModel(family, model)
    return TranscriptAligner(family, model)
