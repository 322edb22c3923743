"""Add `token`, `token_id` and `token_shape` to raw manifests: a drop-in for PaddleSpeech's format_data.py."""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import hfspeech
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.files import replacing
from hfspeech.manifests.manifest import Manifest, ReadOptions
from hfspeech.terminal import reporting_errors
from hfspeech.text.vocabulary import UNK, read_entries


def splitter(unit_type: str, bpe_model_prefix: str | None) -> Callable[[str], list[str]]:
    if unit_type in ("character", "char"):
        return hfspeech.CharTokenizer()._split  # unlike `tokenize`, it does not trim
    if unit_type == "word":
        return hfspeech.WordTokenizer().tokenize
    if not bpe_model_prefix:
        raise HfspeechError(f"--unit_type {unit_type} needs --bpe_model_prefix.")
    return hfspeech.SpmTokenizer(None, f"{bpe_model_prefix}.model").tokenize


def formatted_lines(path: Path, split: Callable[[str], list[str]], vocabulary: list[str]) -> Iterator[str]:
    ids = {token: index for index, token in enumerate(vocabulary)}
    for source, record in Manifest(path, ReadOptions()).json_records():
        if isinstance(record, RowError):
            raise HfspeechError(f"{source}: {record.detail}. Correct the line.")
        if not isinstance(record.get("text"), str):
            raise HfspeechError(f"{source}: the record has no `text`. Add its transcript.")
        if any(
            isinstance(shape, list) and shape and isinstance(shape[0], int | float) and shape[0] < 0
            for shape in map(record.get, ("feat_shape", "token_shape"))
        ):
            warn(f"{source}: left out, as its length is negative.")  # the default filter
            continue
        tokens = split(record["text"])
        if UNK not in ids and (unlisted := [token for token in tokens if token not in ids]):
            raise HfspeechError(f"{source}: {unlisted[0]!r} is not in the vocabulary. Add it, or add {UNK}.")
        token_ids = [ids[token if token in ids else UNK] for token in tokens]
        yield (
            json.dumps(record | {"token": tokens, "token_id": token_ids, "token_shape": [len(tokens), len(vocabulary)]})
            + "\n"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manifest_paths", nargs="+", type=Path, required=True)
    parser.add_argument("--output_path", type=Path, required=True)
    parser.add_argument("--vocab_path", default="examples/librispeech/data/vocab.txt")
    parser.add_argument("--unit_type", default="character", choices=["character", "char", "word", "bpe", "spm"])
    parser.add_argument("--bpe_model_prefix", help="the SentencePiece model, without .model")
    parser.add_argument("--feat_type", default="raw", help="has no effect")
    args = parser.parse_args()
    with reporting_errors():
        # As listed: unlike the tokenizers, this script adds no blank and no end token.
        vocabulary = [token for token, _ in read_entries(args.vocab_path)]
        split = splitter(args.unit_type, args.bpe_model_prefix)
        with replacing(args.output_path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as output:
            for path in args.manifest_paths:
                output.writelines(formatted_lines(path, split, vocabulary))


if __name__ == "__main__":
    main()
