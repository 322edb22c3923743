"""Resolving the options that serve speech synthesis: frames, trimming, prosody, codecs and pinyin."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from hfspeech.errors import HfspeechError
from hfspeech.features.codec import Codec
from hfspeech.features.codec_files import AUDIO_CODES
from hfspeech.features.front_end import FrontEnd
from hfspeech.features.prosody import praat
from hfspeech.features.spectrogram import PRESETS
from hfspeech.plan.rows import InputSummary
from hfspeech.recipe.choices import Choices
from hfspeech.stages.added import AddedColumn, added_stages

if TYPE_CHECKING:
    from hfspeech.text.phones import PhoneTokenizer


def resolve_codec(choices: Choices) -> Codec | None:
    """The codes are the features, so by default no others are computed, and the audio is kept at the codec's rate."""
    if not choices["codec"]:
        choices.have_no_effect("codebooks", "without --codec")
        return None
    codec = Codec.named(choices["codec"], choices["codebooks"])
    choices["codec"] = codec.model
    if choices["features"] is None and "pitch" not in choices["add"] and "energy" not in choices["add"]:
        choices.imply("features", "none")
        choices.imply("sampling_rate", codec.sampling_rate)
    return codec


def settle_stored_frames(choices: Choices, holdings: InputSummary) -> None:
    """Stored features with phone durations are a Parakeet dump, which does not say how long its frames are."""
    if holdings.stored_width is None:
        return
    if choices["trim_silence"] or choices["codec"] or {"pitch", "energy"} & set(choices["add"]):
        raise HfspeechError(
            "The manifest has stored features and no audio. Leave out --trim-silence, --codec, and pitch and energy "
            "from --add, or give a manifest of the audio."
        )
    if holdings.has_phones and choices.given.get("features", "stored") == "stored":
        choices.imply("sampling_rate", PRESETS["parakeet"].sampling_rate)
        choices.imply("hop_length", PRESETS["parakeet"].hop_length)


def resolve_added(choices: Choices, front_end: FrontEnd, codec: Codec | None) -> list[AddedColumn]:
    if "pitch" in choices["add"]:
        praat()  # fails now if the extra is missing
    if codec is None:
        return added_stages(choices["add"], front_end, {})
    return added_stages([*choices["add"], AUDIO_CODES], front_end, {AUDIO_CODES: asdict(codec)})


def g2p_tokenizer(choices: Choices) -> "PhoneTokenizer":
    from hfspeech.text.phones import PhoneTokenizer

    tokenizer = PhoneTokenizer(choices["vocab"], choices["tones_vocab"], g2p=choices["g2p"])
    tokenizer.tokenize("一")  # fails now if the extra is missing
    return tokenizer
