"""The `hfspeech` command. It only declares the flags: `settings.py` checks them, and nothing heavy loads for --help."""

import json
import os
from typing import Annotated, Any

import typer

import hfspeech
from hfspeech import terminal

app = typer.Typer(
    help="Turn any speech corpus into a training-ready Hugging Face dataset.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_INPUT, _TEXT, _FEATURES, _ROWS, _RUN = "Input", "Text", "Features", "Training rows", "Run"


def _option(panel: str | None, metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def _flag(panel: str | None, name: str, help: str) -> Any:
    return typer.Option(name, help=help, rich_help_panel=panel, show_default=False)


Manifests = Annotated[
    list[str],
    typer.Argument(metavar="[SPLIT=]MANIFEST...", help="Files, folders or hf://datasets/NAME. A lone one is `train`."),
]
Config = Annotated[str | None, _option(_INPUT, "FILE", "A recipe.yaml to take settings from. Flags overrule it.")]
Format = Annotated[
    str | None, _option(_INPUT, "NAME", "The manifests' format, such as kaldi. Default: from the content.")
]
AudioRoot = Annotated[str | None, _option(_INPUT, "DIR", "Where the audio lies, if not where the manifest says.")]
Column = Annotated[list[str] | None, _option(_INPUT, "FIELD=NAME", "Which column is text, audio, id, speaker, ...")]
Alignments = Annotated[str | None, _option(_INPUT, "DIR", "TextGrids, if they are not beside the audio.")]
Normalize = Annotated[
    str | None, _option(_TEXT, "RULE,...", "nfc, nfkc, nfd, nfkd, lower, upper, tags, punctuation, whitespace.")
]
Unit = Annotated[str | None, _option(_TEXT, "UNIT", "char (default), word, spm, espeak or phone.")]
Vocab = Annotated[str | None, _option(_TEXT, "FILE", "A vocabulary. Default: learned from the training text.")]
BlankToken = Annotated[str | None, _option(_TEXT, "TOKEN", "The vocabulary's name for the blank, such as <blk>.")]
SpmModel = Annotated[str | None, _option(_TEXT, "FILE", "A SentencePiece model. Default: trained.")]
SpmType = Annotated[str | None, _option(_TEXT, "TYPE", "unigram (default) or bpe.")]
VocabSize = Annotated[int | None, _option(_TEXT, "N", "For spm. Default: 5000, or the most that fits.")]
Tokenizer = Annotated[
    str | None, _option(_TEXT, "NAME_OR_DIR", "An existing model's tokenizer, ours or any on the Hub.")
]
Language = Annotated[str | None, _option(_TEXT, "CODE,...", "For the cards, and for Whisper's labels.")]
Voice = Annotated[str | None, _option(_TEXT, "VOICE", "espeak's language (default: en-us), or a Piper .onnx.json.")]
Cleaner = Annotated[str | None, _option(_TEXT, "NAME", "For espeak: none (default) or icefall.")]
Tones = Annotated[bool | None, _flag(_TEXT, "--tones", "Split a final digit off each phone, as its tone.")]
TonesVocab = Annotated[str | None, _option(_TEXT, "FILE", "A list of tones. Default: 0 to 5.")]
Features = Annotated[
    str | None, _option(_FEATURES, "TYPE", "fbank (default), mfcc, none, parakeet, parallel-wavegan, hifigan or vits.")
]
SamplingRate = Annotated[int | None, _option(_FEATURES, "HZ", "Default: 16000, or the preset's.")]
MinInput = Annotated[float | None, _option(_ROWS, "S", "Fewest seconds.", "--min-input-len", "--min-duration")]
MaxInput = Annotated[float | None, _option(_ROWS, "S", "Most seconds.", "--max-input-len", "--max-duration")]
MinOutput = Annotated[float | None, _option(_ROWS, "N", "Fewest tokens.")]
MaxOutput = Annotated[float | None, _option(_ROWS, "N", "Most tokens.")]
MinRatio = Annotated[float | None, _option(_ROWS, "N", "Fewest tokens a second.")]
MaxRatio = Annotated[float | None, _option(_ROWS, "N", "Most tokens a second.")]
Subsampling = Annotated[
    str | None, _option(_ROWS, "N|RULE", "Reject what CTC cannot align: a factor, espnet, wenet, icefall, ...")
]
Workers = Annotated[int | None, _option(_RUN, "N", "Processes. Default: all cores.")]


def _given(context: typer.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if value not in (None, (), []) and value is not False}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"hfspeech {hfspeech.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def prepare(
    context: typer.Context,
    manifests: Manifests,
    out: Annotated[str, _option(None, "DIR", "The corpus folder to write.")],
    config: Config = None,
    format: Format = None,
    audio_root: AudioRoot = None,
    column: Column = None,
    keep_columns: Annotated[str | None, _option(_INPUT, "A,B", "Other fields of the manifest to store.")] = None,
    alignments: Alignments = None,
    normalize: Normalize = None,
    unit: Unit = None,
    vocab: Vocab = None,
    blank_token: BlankToken = None,
    spm_model: SpmModel = None,
    spm_type: SpmType = None,
    vocab_size: VocabSize = None,
    tokenizer: Tokenizer = None,
    language: Language = None,
    voice: Voice = None,
    cleaner: Cleaner = None,
    tones: Tones = None,
    tones_vocab: TonesVocab = None,
    features: Features = None,
    sampling_rate: SamplingRate = None,
    num_mel_bins: Annotated[int | None, _option(_FEATURES, "N", "Default: 80; 23 for mfcc.")] = None,
    keep_audio: Annotated[bool | None, _flag(_FEATURES, "--keep-audio", "Store the cut, resampled audio too.")] = None,
    dtype: Annotated[str | None, _option(_FEATURES, "TYPE", "float32 (default), or float16 for half the size.")] = None,
    cmvn: Annotated[
        str | None, _option(_FEATURES, "MODE|FILE", "global (default), speaker, utterance, none or a file.")
    ] = None,
    level: Annotated[
        str | None, _option(_FEATURES, "KIND:DB", "Level each clip: peak:-1, rms:-20 or lufs:-23.")
    ] = None,
    min_input_len: MinInput = None,
    max_input_len: MaxInput = None,
    min_output_len: MinOutput = None,
    max_output_len: MaxOutput = None,
    min_output_input_ratio: MinRatio = None,
    max_output_input_ratio: MaxRatio = None,
    ctc_subsampling: Subsampling = None,
    drop: Annotated[str | None, _option(_ROWS, "KIND,...", "Reject those with these findings of `check`.")] = None,
    exclude: Annotated[
        str | None, _option(_ROWS, "FILE", "Reject those in a saved `check --json` or a list of ids.")
    ] = None,
    split: Annotated[
        str | None, _option(_ROWS, "NAME=SHARE,...", "Carve out splits, such as dev=0.05,test=0.05.")
    ] = None,
    split_by: Annotated[str | None, _option(_ROWS, "GROUP", "recording (default), speaker or text.")] = None,
    speed_perturb: Annotated[
        str | None, _option(_ROWS, "FACTOR,...", "A copy at each speed, such as 0.9,1.0,1.1.")
    ] = None,
    license: Annotated[str | None, _option(_RUN, "ID", "For the cards, such as cc-by-4.0.")] = None,
    workers: Workers = None,
    scheduler: Annotated[str | None, _option(_RUN, "ADDRESS", "Run the shards on this Dask cluster.")] = None,
    overwrite: Annotated[bool, _flag(_RUN, "--overwrite", "Replace a corpus from other inputs or settings.")] = False,
) -> None:
    """Write a corpus with features, labels and statistics. If interrupted, run it again to go on."""
    terminal.show_corpus(hfspeech.prepare(**_given(context)), out.rstrip("/") or out)


@app.command()
def check(
    context: typer.Context,
    manifests: Manifests,
    as_json: Annotated[bool, _flag(None, "--json", "Print every finding as JSON.")] = False,
    report: Annotated[str | None, _option(None, "FILE.html", "Write a report, with the worst clips to play.")] = None,
    listen: Annotated[str | None, _option(None, "MODEL", "A recogniser to check the transcripts with.")] = None,
    config: Config = None,
    format: Format = None,
    audio_root: AudioRoot = None,
    column: Column = None,
    alignments: Alignments = None,
    normalize: Normalize = None,
    unit: Unit = None,
    vocab: Vocab = None,
    blank_token: BlankToken = None,
    spm_model: SpmModel = None,
    spm_type: SpmType = None,
    vocab_size: VocabSize = None,
    tokenizer: Tokenizer = None,
    language: Language = None,
    voice: Voice = None,
    cleaner: Cleaner = None,
    tones: Tones = None,
    tones_vocab: TonesVocab = None,
    features: Features = None,
    sampling_rate: SamplingRate = None,
    num_mel_bins: Annotated[int | None, _option(_FEATURES, "N", "For the report's pictures.")] = None,
    min_input_len: MinInput = None,
    max_input_len: MaxInput = None,
    min_output_len: MinOutput = None,
    max_output_len: MaxOutput = None,
    min_output_input_ratio: MinRatio = None,
    max_output_input_ratio: MaxRatio = None,
    ctc_subsampling: Subsampling = None,
    workers: Workers = None,
) -> None:
    """Decode every row and list what is wrong. Exits with 1 if there are errors."""
    result = hfspeech.check(**{name: value for name, value in _given(context).items() if name != "as_json"})
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        terminal.show_findings(result)
    raise typer.Exit(int(any(finding["severity"] == "error" for finding in result["findings"])))


@app.command()
def push(
    corpus: Annotated[str, typer.Argument(metavar="DIR", help="A finished corpus.")],
    repo_id: Annotated[str, typer.Argument(metavar="REPO_ID", help="OWNER/NAME.")],
    public: Annotated[bool, _flag(None, "--public", "Create the repos public. Default: private.")] = False,
) -> None:
    """Upload a corpus to a dataset repo, and its tokenizer and processor to a model repo of the same name."""
    name = hfspeech.push(corpus, repo_id, public=public)
    print(f"Pushed {name}. Load it with:")
    terminal.show_loading(name)


@app.command()
def export(
    corpus: Annotated[str, typer.Argument(metavar="DIR", help="A finished corpus.")],
    to: Annotated[str, _option(None, "FORMAT", "kaldi, nemo, lhotse or paddlespeech.")],
    out: Annotated[str, _option(None, "DIR", "A new or empty folder.")],
) -> None:
    """Write a corpus in another toolkit's layout."""
    print(f"Exported to {hfspeech.export(corpus, to, out)}. Features are as stored: any CMVN is already applied.")


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # "PyTorch was not found": we do not need it
    with terminal.reporting_errors():
        app()
