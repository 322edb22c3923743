"""Normalise dumped features and number phones and tones: a drop-in for SpeedySpeech's normalize.py."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import hfspeech
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features.cmvn import check_width
from hfspeech.features.feature_files import read_matrix
from hfspeech.files import write_text
from hfspeech.manifests.manifest import Manifest, ReadOptions
from hfspeech.terminal import reporting_errors

KEYS = ("utt_id", "phones", "tones", "num_phones", "num_frames", "durations", "feats")


def read_metadata(path: Path, tokenizer: hfspeech.PhoneTokenizer) -> dict[str, dict[str, Any]]:
    """The records by id, with their symbols numbered. All are checked before anything is written."""
    records: dict[str, dict[str, Any]] = {}
    for source, record in Manifest(path, ReadOptions()).json_records():
        if isinstance(record, RowError):
            raise HfspeechError(f"{source}: {record.detail}. Correct the line.")
        name = record.get("utt_id")
        if missing := [key for key in KEYS if key not in record]:
            raise HfspeechError(f"{source}: {name!r} lacks {', '.join(missing)}. Dump it again.")
        if not isinstance(name, str) or name in records or set(name) & set("/\\\0"):
            raise HfspeechError(f"{source}: the utt_id {name!r} is repeated, or cannot name a file. Rename it.")
        try:
            ids = {
                "phones": tokenizer.phones_to_ids(record["phones"]),
                "tones": tokenizer.tones_to_ids(record["tones"]),
            }
        except (RowError, TypeError) as error:
            raise HfspeechError(f"{source}: in {name!r}, {error}.") from None
        records[name] = {key: record[key] for key in KEYS} | ids
    return records


def normalize(args: argparse.Namespace) -> int:
    output = args.dumpdir / "metadata.jsonl"
    if output.resolve() == args.metadata.resolve():
        raise HfspeechError("The output would replace --metadata. Choose another --dumpdir.")
    cmvn = hfspeech.load_cmvn(args.stats)
    records = read_metadata(args.metadata, hfspeech.PhoneTokenizer(args.phones, args.tones))
    args.dumpdir.mkdir(parents=True, exist_ok=True)
    for name, record in records.items():
        try:
            features = read_matrix(str(args.metadata.parent / str(record["feats"])))
            check_width(cmvn, features.shape[1])
        except HfspeechError as error:
            raise HfspeechError(f"{args.metadata}: in {name!r}: {error}") from None
        # Subtracting and dividing in the features' own type gives the original's bits.
        kind = np.result_type(features, np.float32)
        mean, deviation = cmvn.mean.astype(kind), (1 / cmvn.istd).astype(np.float32).astype(kind)
        record["feats"] = f"{name}-feats.npy"
        np.save(args.dumpdir / record["feats"], ((features - mean) / deviation).astype(np.float32))
    write_text(output, "".join(json.dumps(records[name], ensure_ascii=False) + "\n" for name in sorted(records)))
    return len(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--metadata", "--dumpdir", "--stats"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--phones", default="phones.txt")
    parser.add_argument("--tones", default="tones.txt")
    parser.add_argument("--config", help="has no effect")
    parser.add_argument("--verbose", type=int, default=1, help="0 for warnings only")
    args = parser.parse_args()
    with reporting_errors():
        count = normalize(args)
    if args.verbose:
        print(f"Normalised {count} utterances into {args.dumpdir}", file=sys.stderr)


if __name__ == "__main__":
    main()
