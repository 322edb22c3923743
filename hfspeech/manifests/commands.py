"""Shell commands that stand for audio. None is ever run: we recognise those that only convert a file."""

import re
import shlex
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech.manifests import fields

_FILE = r"(?P<file>[^-\0][^\0]*)"

# Each program's whole argument list, with NUL between arguments. Anything not written here is refused.
_CONVERTERS = {
    "cat": _FILE,
    "flac": rf"(?:(?:-[cdsf]+|--(?:decode|stdout|silent|totally-silent)) )*{_FILE}(?: -[cdsf]+)*",
    "sph2pipe": rf"(?:(?:-f (?:wav|rif)|-p|-c ?(?P<from_one>[12])) )*{_FILE}",
    # Options before the file would overrule its header, and words after the dash are effects.
    "sox": rf"(?:(?:-[qDR]|-V\d?|-t (?!raw|ul|al|[suf]\d)\w+) )*{_FILE}"
    r"(?: (?:-t ?wav|-[rb] ?\d+k?|-c ?[12]|-e (?:signed|signed-integer)|-[qDRs]|-V\d?))* -",
    "ffmpeg": r"(?:(?:-(?:nostdin|hide_banner|y|vn)|-(?:v|loglevel|threads) \w+) )*"
    rf"-i {_FILE}(?: (?:-(?:nostdin|hide_banner|y|vn)|-(?:v|loglevel|threads|ar|ab) \w+|-ac [12]|-f wav"
    r"|-(?:acodec|c:a) pcm_\w+|-map_channel 0\.0\.(?P<from_zero>\d\d?)))* (?:-|pipe:1?)",
}
_PATTERNS = {program: re.compile(pattern.replace(" ", "\0")) for program, pattern in _CONVERTERS.items()}
_SHELL_SYNTAX = re.compile(r"[|;&<>`$*?\0]")
_WINDOWS_SEPARATOR = re.compile(r"\\(?=[\w.])")
# Kaldi ends a command with `|`. Without that, it takes a program that we know and an argument that no file's name has.
_IS_COMMAND = rf"\|\s*$|^\s*\||^(?:\S*/)?(?:{'|'.join(_CONVERTERS)}) (?:.* )?(?:-$|pipe:1?$|~?/|[A-Za-z]:[/\\])"


def audio_fields(command: str) -> dict[str, Any]:
    """`"sph2pipe -f wav -c 2 a.sph"` gives the fields for channel 1 of a.sph; other commands, why we cannot."""
    try:
        program, *arguments = shlex.split(_WINDOWS_SEPARATOR.sub("/", command))
    except ValueError:
        program, arguments = "", []
    program = "shell" if "=" in program else program.rpartition("/")[2] or "shell"  # HOME=/home/ann names no program
    pattern = None if _SHELL_SYNTAX.search(command) else _PATTERNS.get(program)
    match = pattern and pattern.fullmatch("\0".join(arguments))
    if not match:
        reason = f"the audio comes from a `{program:.30}` command that does more than convert a file"
        return {"@unsupported": f"{reason}, and commands are never run"}
    found = match.groupdict()
    channel = int(found["from_one"]) - 1 if found.get("from_one") else found.get("from_zero")
    return {"@audio_path": found["file"], "@channel": None if channel is None else int(channel)}


def interpret(columns: dict[str, pa.Array]) -> None:
    """Put, in place of each command among a table's audio paths, the file that it converts or why there is none."""
    written = columns["audio_path"]
    if not pc.any(is_command := pc.match_substring_regex(written, _IS_COMMAND).fill_null(False)).as_py():
        return
    found = [audio_fields(command.strip().removesuffix("|")) for command in written.filter(is_command).to_pylist()]
    for column in ("audio_path", "channel", "unsupported"):
        kind = fields.COLUMNS[column]
        values = pa.array([entry.get(f"@{column}") for entry in found], kind)
        before = columns.get(column, pa.nulls(len(written), kind))
        after = pc.replace_with_mask(before, is_command, values)
        columns[column] = after if column == "audio_path" else pc.coalesce(after, before)
