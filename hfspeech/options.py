"""Every option of `prepare` and `check`, declared once, and how its value is parsed.

A declaration gives the Python keyword with its type, the flag with its help, and the recipe's key.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

import msgspec

from hfspeech.errors import HfspeechError

Parser = Callable[[Any], Any]

CMVN_MODES = ("global", "speaker", "utterance", "none")
WITHOUT_TOKENS = ("text", "none")  # the units that have no tokenizer
FOR_READING = ("format", "audio_root", "columns", "channel", "limit")  # all that it takes to get the rows of an input

INPUT, MODEL, TEXT, FEATURES, ROWS, CARD = "Input", "Model", "Text", "Features", "Rows", "Card"

Values = dict[str, Any]  # by the option's name, each in its parsed form
_INPUT_TEXTS = ("path", "name", "split", "language")
_INPUT_OPTIONS = ("format", "audio_root", "columns", "channel", "alignments", "where", "max_hours")

_Text = str | None
_Path = str | os.PathLike[str] | None
_Names = str | Sequence[str] | None
_Columns = Mapping[str, str] | Sequence[str] | None


def of_type(kind: Any) -> Parser:
    return lambda value: msgspec.convert(value, kind, strict=False)


def one_of(*names: str) -> Parser:
    return lambda value: msgspec.convert(lower_case(value), Literal[names])


def list_of(kind: Any) -> Parser:
    """From a list, or from its items joined by commas."""

    def parse(value: Any) -> list[Any]:
        if isinstance(value, str | float | int):
            value = [part.strip() for part in str(value).split(",") if part.strip()]
        return msgspec.convert(value, list[kind], strict=False)

    return parse


text = of_type(str)
names = list_of(str)
count = of_type(Annotated[int, msgspec.Meta(gt=0, lt=2**31)])
length = of_type(Annotated[float, msgspec.Meta(ge=0)])
positive = of_type(Annotated[float, msgspec.Meta(gt=0)])


def conditions(value: Any) -> list[str]:
    """One or several. A comma belongs to its condition."""
    return [each for each in of_type(list[str])([value] if isinstance(value, str) else value) if each.strip()]


def lower_case(value: Any) -> str:
    return text(value).lower()


def switch(value: Any) -> bool:
    return value != "no" and msgspec.convert(value, bool, strict=False)


def cmvn(value: Any) -> str:
    """A mode in lower case, or a path as it is."""
    return lower_case(value) if lower_case(value) in CMVN_MODES else value


def shares(value: Any) -> dict[str, float]:
    if not isinstance(value, dict) and not hasattr(value, "items"):
        value = dict(part.partition("=")[::2] for part in names(value))
    parsed = of_type(dict[str, Annotated[float, msgspec.Meta(gt=0, lt=1)]])(value)
    if round(sum(parsed.values()), 12) >= 1:
        raise HfspeechError("The shares in --split add up to 1 or more, which leaves nothing to train on.")
    return parsed


def speeds(value: Any) -> list[float]:
    parsed = list_of(Annotated[float, msgspec.Meta(ge=0.5, le=2)])(value)
    if len(set(parsed)) < len(parsed):
        raise HfspeechError("--speed-perturb lists a factor twice. List each once.")
    return parsed


def channel(value: Any) -> str:
    name = str(value).strip().lower()
    if name not in ("left", "right", "mix") and not (name.isascii() and name.isdecimal() and len(name) < 4):
        raise HfspeechError(f"--channel is left, right, mix or a number counted from 0, not {value!r}.")
    return name


def rules(value: Any) -> list[Any]:
    from hfspeech.text.normalize import parse_rules  # not for --help

    return of_type(list[str | dict[str, str]])(parse_rules(value))


def columns(value: Any) -> dict[str, str]:
    from hfspeech.manifests.fields import parse_columns  # not for --help

    return parse_columns(value)


@dataclass(frozen=True)
class Option:
    group: str
    metavar: str | None  # None for a switch
    parse: Parser
    help: str
    default: Any = None  # None may stand for one that the resolver chooses
    is_path: bool = False  # in a recipe, it starts at the recipe's folder
    repeats: bool = False  # the flag may be given several times
    prepare_only: bool = False  # `check` has no such flag
    has_flag: bool = True


@dataclass(frozen=True)
class Synonym:
    of: str


# fmt: off
class Options(TypedDict, total=False):
    inputs: Annotated[Sequence[Mapping[str, Any]] | None, Option(
        INPUT, "LIST", of_type(list[dict[str, Any]]),
        "In place of manifests: each has a path, and may have a name, split, language and options of its own.", [],
        has_flag=False)]
    format: Annotated[_Text, Option(
        INPUT, "NAME", text, "The manifests' format, such as kaldi. Default: told from the content.")]
    audio_root: Annotated[_Path, Option(
        INPUT, "DIR", text, "Where the audio lies, if not where the manifest says.", is_path=True)]
    columns: Annotated[_Columns, Option(
        INPUT, "FIELD=NAME", columns, "Which column is the text, audio, id, speaker and so on.", {},
        repeats=True)]
    column: Annotated[_Columns, Synonym("columns")]
    channel: Annotated[int | str | None, Option(
        INPUT, "N|left|right|mix", channel,
        "Which channel to take where a file has several and its row names none. Default: their mean.")]
    keep_columns: Annotated[_Names, Option(
        INPUT, "A,B", names, "Other fields of the manifest to store.", [], prepare_only=True)]
    alignments: Annotated[_Path, Option(
        INPUT, "DIR", text, "Where the TextGrids are, if not beside the audio.", is_path=True)]
    limit: Annotated[int | None, Option(INPUT, "N", count, "For a trial: read only the first N rows of each split.")]
    append: Annotated[bool | None, Option(
        INPUT, None, switch, "Add the inputs to the finished corpus, under its own recipe.", False, prepare_only=True)]

    model: Annotated[_Path, Option(
        MODEL, "NAME_OR_DIR", text, "Take the rate, inputs, tokenizer and limits from this model. Flags overrule it.",
        is_path=True)]
    task: Annotated[_Text, Option(
        MODEL, "TASK", one_of("transcribe", "translate"), "For Whisper: transcribe (default) or translate.")]
    timestamps: Annotated[bool | None, Option(
        MODEL, None, switch, "For Whisper: put the times of each row's segments in its labels.", False)]

    normalize: Annotated[str | Sequence[str | Mapping[str, str]] | None, Option(
        TEXT, "RULE,...", rules,
        "More text rules, in order: numbers, nfc, nfkc, nfd, nfkd, lower, upper, tags, punctuation, whitespace. "
        "none turns off the automatic ones.", [])]
    unit: Annotated[_Text, Option(
        TEXT, "UNIT", one_of("char", "word", "spm", "espeak", "phone", "text", "none"),
        "char (default), word or spm; for synthesis, espeak, phone, or text for audio and text with no tokenizer; "
        "none for audio without transcripts.")]
    vocab: Annotated[_Path, Option(
        TEXT, "FILE", text, "A vocabulary. Default: learned from the training text.", is_path=True)]
    blank_token: Annotated[_Text, Option(TEXT, "TOKEN", text, "The vocabulary's name for the blank.")]
    spm_model: Annotated[_Path, Option(TEXT, "FILE", text, "A SentencePiece model. Default: trained.", is_path=True)]
    spm_type: Annotated[_Text, Option(
        TEXT, "TYPE", one_of("unigram", "bpe"), "How to train for spm: unigram (default) or bpe.", "unigram")]
    vocab_size: Annotated[int | None, Option(
        TEXT, "N", count, "For spm, counting blank, unknown and end token. Default: 5000, or the most that fits.")]
    tokenizer: Annotated[_Path, Option(
        TEXT, "NAME_OR_DIR", text, "The tokenizer of another corpus, or of any model on the Hub.", is_path=True)]
    extend_vocab: Annotated[bool | None, Option(
        TEXT, None, switch, "With --append, give new characters, words or phones the next free ids.", False,
        prepare_only=True)]
    language: Annotated[_Names, Option(
        TEXT, "CODE,...", names, "For the cards. A single one is also that of the rows which name none.", [])]
    voice: Annotated[_Path, Option(
        TEXT, "VOICE", text, "espeak's voice, or a Piper .onnx.json. Default: that of each row's language, or en-us.")]
    cleaner: Annotated[_Text, Option(
        TEXT, "NAME", one_of("none", "icefall"), "For espeak: none (default) or icefall.", "none")]
    tones: Annotated[bool | None, Option(TEXT, None, switch, "Split a final digit off each phone, as its tone.", False)]
    tones_vocab: Annotated[_Path, Option(TEXT, "FILE", text, "A list of tones. Default: 0 to 5.", is_path=True)]
    g2p: Annotated[_Text, Option(TEXT, "NAME", one_of("pinyin"), "pinyin: Mandarin text to Baker's phones and tones.")]

    features: Annotated[_Text, Option(
        FEATURES, "TYPE", lower_case,
        "fbank (default), mfcc, none for audio alone, or a preset for synthesis: parakeet (PaddleSpeech's, not "
        "NVIDIA's), parallel-wavegan, hifigan, vits, speecht5.")]
    sampling_rate: Annotated[int | None, Option(
        FEATURES, "HZ", count, "Default: 16000, or the preset's; with --unit text, the source's.")]
    num_mel_bins: Annotated[int | None, Option(FEATURES, "N", count, "Default: 80; 23 for mfcc.")]
    n_fft: Annotated[int | None, Option(FEATURES, "N", count, "The FFT's size in samples, in place of the preset's.")]
    win_length: Annotated[int | None, Option(FEATURES, "N", count, "The window in samples, in place of the preset's.")]
    hop_length: Annotated[int | None, Option(FEATURES, "N", count, "The hop in samples, in place of the preset's.")]
    fmin: Annotated[float | None, Option(FEATURES, "HZ", length, "Where the mels start, in place of the preset's.")]
    fmax: Annotated[float | None, Option(FEATURES, "HZ", length, "Where the mels end, in place of the preset's.")]
    trim_silence: Annotated[bool | None, Option(
        FEATURES, None, switch, "Cut the silence at each clip's ends down to 0.1 s.", False, prepare_only=True)]
    keep_audio: Annotated[bool | None, Option(
        FEATURES, None, switch, "Also store the cut, resampled audio, as FLAC.", False, prepare_only=True)]
    dtype: Annotated[_Text, Option(
        FEATURES, "TYPE", one_of("float32", "float16"), "float32 (default), or float16 for half the size.", "float32",
        prepare_only=True)]
    cmvn: Annotated[_Path, Option(
        FEATURES, "MODE", cmvn, "global (default), speaker, utterance, none, or a file of statistics.",
        is_path=True, prepare_only=True)]
    level: Annotated[_Text, Option(
        FEATURES, "KIND:DB", text, "Bring each clip to a level: peak:-1, rms:-20 or lufs:-23.", prepare_only=True)]
    add: Annotated[_Names, Option(
        FEATURES, "COLUMN,...", names, "More columns to compute: speaker_id, pitch, energy, snr, bandwidth.", [],
        prepare_only=True)]
    codec: Annotated[_Path, Option(
        FEATURES, "NAME_OR_DIR", text, "Store audio_codes from a Mimi, EnCodec or DAC model, such as kyutai/mimi.",
        is_path=True, prepare_only=True)]
    codebooks: Annotated[int | None, Option(
        FEATURES, "N", count, "How many of the codec's codebooks to keep. Default: all.", prepare_only=True)]

    where: Annotated[_Names, Option(
        ROWS, "'FIELD OP VALUE'", conditions,
        "Keep the rows that meet a condition, such as 'up_votes >= 2'. OP is = != < <= > >= or in.", [], repeats=True)]
    max_per_speaker: Annotated[int | None, Option(ROWS, "N", count, "Keep at most this many rows of each speaker.")]
    max_hours: Annotated[float | None, Option(ROWS, "H", positive, "Keep at most this many hours.")]
    min_duration: Annotated[float | None, Option(ROWS, "S", length, "Fewest seconds.")]
    max_duration: Annotated[float | None, Option(ROWS, "S", length, "Most seconds.")]
    min_input_len: Annotated[float | None, Option(ROWS, "S", length, "Fewest seconds; frames for stored features.")]
    max_input_len: Annotated[float | None, Option(ROWS, "S", length, "Most seconds; frames for stored features.")]
    min_output_len: Annotated[float | None, Option(ROWS, "N", length, "Fewest tokens.")]
    max_output_len: Annotated[float | None, Option(ROWS, "N", length, "Most tokens.")]
    min_output_input_ratio: Annotated[float | None, Option(ROWS, "N", length, "Fewest tokens for each unit of input.")]
    max_output_input_ratio: Annotated[float | None, Option(ROWS, "N", length, "Most tokens for each unit of input.")]
    ctc_subsampling: Annotated[int | str | None, Option(
        ROWS, "RULE", of_type(int | str),
        "Reject what CTC cannot align: a factor, or a rule such as espnet, icefall, wav2vec2 or w2v-bert.")]
    drop: Annotated[_Names, Option(
        ROWS, "KIND,...", names, "Reject the rows with these findings of check.", [], prepare_only=True)]
    corrections: Annotated[_Path, Option(
        ROWS, "FILE", text, "Apply the texts, speakers, times and drops in this file, such as review writes.",
        is_path=True)]
    exclude: Annotated[_Path, Option(
        ROWS, "FILE", text, "Reject the rows in a saved check --json, or in a list of ids.", is_path=True,
        prepare_only=True)]
    split: Annotated[str | Sequence[str] | Mapping[str, float] | None, Option(
        ROWS, "NAME=SHARE,...", shares, "Carve out splits, such as dev=0.05,test=0.05.", {}, prepare_only=True)]
    split_by: Annotated[_Text, Option(
        ROWS, "GROUP", one_of("recording", "speaker", "text"),
        "What those splits never share: speaker, recording or text. Default: speaker for recognition, where the "
        "shares allow, and else recording.", prepare_only=True)]
    speed_perturb: Annotated[str | float | Sequence[float] | None, Option(
        ROWS, "FACTOR,...", speeds, "One copy at each speed from 0.5 to 2, such as 0.9,1.0,1.1.", [],
        prepare_only=True)]

    license: Annotated[_Text, Option(
        CARD, "ID", text, "The Hub's id for it, such as cc-by-4.0, or else other:NAME.", prepare_only=True)]
# fmt: on


_DECLARED = {name: hint.__metadata__[0] for name, hint in get_type_hints(Options, include_extras=True).items()}
OPTIONS: dict[str, Option] = {name: found for name, found in _DECLARED.items() if isinstance(found, Option)}
SYNONYMS: dict[str, str] = {name: found.of for name, found in _DECLARED.items() if isinstance(found, Synonym)}
# For audio, each is the same bound as the other, and so takes its place.
IN_SECONDS = {"min_duration": "min_input_len", "max_duration": "max_input_len"}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def overruled_by(given: Collection[str]) -> set[str]:
    """The bounds that give way to these options, if they come from a recipe or a model."""
    return {name for pair in IN_SECONDS.items() if set(pair) & set(given) for name in pair}.difference(given)


def flags_of(name: str) -> list[str]:
    """Every spelling of an option. One that is given again and again goes by its singular."""
    synonyms = [flag(synonym) for synonym, meant in SYNONYMS.items() if meant == name]
    return synonyms if synonyms and OPTIONS[name].repeats else [flag(name), *synonyms]


def parse_options(options: Mapping[Any, Any]) -> Values:
    """From any spelling of the names and any form of the values. None counts as not given."""
    parsed = {}
    for spelled, value in options.items():
        name = option_name(spelled)
        if value is None:
            continue
        if name not in OPTIONS:
            import difflib  # not for --help

            close = difflib.get_close_matches(name, OPTIONS, 1)
            raise HfspeechError(f"Unknown option {name!r}.{f' Did you mean {close[0]!r}?' if close else ''}")
        try:
            parsed[name] = OPTIONS[name].parse(os.fspath(value) if isinstance(value, os.PathLike) else value)
            if OPTIONS[name].is_path:  # no shell expands the ~ of --model=~/tuned
                parsed[name] = os.path.expanduser(parsed[name])  # noqa: PTH111 - a Path would respell a Hub name
            msgspec.json.encode(parsed[name], enc_hook=os.fspath)  # fails on text that is not Unicode
        except (msgspec.ValidationError, AttributeError, TypeError, UnicodeError) as error:
            raise HfspeechError(
                f"{flag(name)} cannot be used: {error}. `hfspeech prepare --help` says what it takes."
            ) from None
    if "inputs" in parsed:
        parsed["inputs"] = [_parse_input(entry, number) for number, entry in enumerate(parsed["inputs"], 1)]
    return parsed


def _parse_input(entry: Mapping[str, Any], number: int) -> Values:
    spelled = {option_name(key): value for key, value in entry.items() if value is not None}
    if unknown := [key for key in spelled if key not in (*_INPUT_TEXTS, *_INPUT_OPTIONS)]:
        known = ", ".join([*_INPUT_TEXTS, *_INPUT_OPTIONS])
        raise HfspeechError(f"Input {number} of the recipe cannot have {unknown[0]!r}. An input has: {known}.")
    texts = {key: str(spelled.pop(key)) for key in _INPUT_TEXTS if key in spelled}
    return texts | parse_options(spelled)


def option_name(spelled: object) -> str:
    name = str(spelled).lower().replace("-", "_")
    return SYNONYMS.get(name, name)
