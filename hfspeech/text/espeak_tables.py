"""Tables from espeak's symbols to ids: icefall's `tokens.txt`, and a Piper voice's `.onnx.json`."""

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, read_json, read_lines

PAD, SOS, EOS = "_", "^", "$"
_MAX_ID = 100_000


def read_table(path: PathLike) -> dict[str, list[int]]:
    table: dict[str, list[int]] = {}
    for number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        if len(fields) not in (1, 2) or not fields[-1].isdecimal() or len(fields[-1]) > 9:
            raise HfspeechError(
                f"{path}:{number}: expected `token id`, found {line[:40]!r}. Correct or delete the line."
            )
        token = fields[0] if len(fields) == 2 else " "
        if token in table:
            raise HfspeechError(f"{path}:{number}: {token!r} is listed twice. Delete one of the lines.")
        table[token] = [int(fields[-1])]
    return table


def read_voice(path: PathLike) -> tuple[dict[str, list[int]], str]:
    voice = read_json(path)
    try:
        if not voice.get("phoneme_type", "espeak").lower().endswith("espeak"):
            raise ValueError
        table = {token: [int(index) for index in ids] for token, ids in voice["phoneme_id_map"].items() if ids}
        replaced = voice.get("phoneme_map") or {}
        table |= {token: [index for part in parts for index in table[part]] for token, parts in replaced.items()}
        return table, str(voice["espeak"]["voice"])
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise HfspeechError(f"{path} is not the .onnx.json of a Piper voice that uses espeak phonemes.") from None


def by_id(table: dict[str, list[int]], path: PathLike | None) -> list[str]:
    """Every id's token, with a placeholder for an id that has none of its own."""
    if missing := [token for token in (PAD, SOS, EOS, " ") if token not in table]:
        raise HfspeechError(f"The token table {path} lacks {missing}: pad, start, end and space are all needed.")
    used = [index for ids in table.values() for index in ids]
    if min(used) < 0 or max(used) > _MAX_ID:
        raise HfspeechError(f"The token table {path} has ids outside 0 to {_MAX_ID}.")
    owners = {ids[0]: token for token, ids in reversed(table.items()) if len(ids) == 1}
    return [owners.get(index, f"<unused{index}>") for index in range(max(used) + 1)]
