"""Names for paths that hold nothing of their machine, and stay the same when the files are moved together."""

import functools
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech.files import expanded
from hfspeech.manifests import paths

# What marks any value, such as an id or a speaker, as a place on someone's machine or as holding their login.
_PRIVATE = (
    r"^(?:/|~[\w.-]*[/\\]|[A-Za-z]:[/\\]|\\\\\w|file:/)"
    r"|://[^/]*@"
    r"|(?:[\s=]|^(?:ark|scp)[,\w]*:)(?:~?/\S*/|[A-Za-z]:[/\\])"  # inside a command, or one of Kaldi's specifiers
)
# The same, of a value that is known to be a path.
OUTSIDE = rf"{_PRIVATE}|^\.\./|://"
_URL = re.compile(r"^\w[\w+]*://(?:[^/]*@)?([^?#]*).*", re.DOTALL)
_HOMES = ("/home", "/Users")


def is_private(values: pa.Array) -> pa.Array:
    return pc.match_substring_regex(values, _PRIVATE).fill_null(False)


def last_parts(values: pa.Array) -> pa.Array:
    """A local path's last part, as for a model's folder. Other values stay."""
    if not pc.any(mask := is_private(values)).as_py():
        return values
    return pc.replace_with_mask(values, mask, pa.array(_split(path)[1] for path in values.filter(mask).to_pylist()))


class PortableNames:
    """Inside the manifest's folder, the relative path. Elsewhere, a hash of the last folder's name stands for the rest.

    Where two folders of one name hold files of one name, the later one's hash takes in the folders above, one by one.
    """

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}  # for each name given, the hash of its whole folder

    def of_values(self, values: pa.Array, root: Path | None) -> pa.Array:
        """For ids and speakers, most of which are no paths."""
        return self._replaced(values, is_private(values), root)

    def of_paths(self, written: pa.Array, root: Path | None) -> pa.Array:
        mask = pc.match_substring_regex(written, OUTSIDE).fill_null(False)
        return pc.replace_substring_regex(self._replaced(written, mask, root), r"^\./", "", max_replacements=1)

    def _replaced(self, values: pa.Array, mask: pa.Array, root: Path | None) -> pa.Array:
        if not pc.any(mask).as_py():
            return values
        if root and (root.as_posix().endswith(_HOMES) or expanded("~").resolve().parent.is_relative_to(root.resolve())):
            root = None  # the way down from it would name the user
        prefixes_of = functools.cache(lambda folder: _prefixes(folder, root))
        names = []
        for folder, name in map(_split, values.filter(mask).to_pylist()):
            prefixes = prefixes_of(folder)
            for prefix in prefixes:
                if len(prefixes) == 1 or self._owners.setdefault(prefix + name, prefixes[-1]) == prefixes[-1]:
                    break
            names.append(prefix + name)
        return pc.replace_with_mask(values, mask, pa.array(names, pa.string()))


def _split(path: str) -> tuple[str, str]:
    if "://" in path:
        path = _URL.sub(r"\1", path)  # without the login, and the query, which may hold a key
    folder, _, name = path.replace("\\", "/").rstrip("/").rpartition("/")
    return folder, _hash(name) if folder.endswith(_HOMES) else name  # a home folder is named after its user


def _prefixes(folder: str, root: Path | None) -> list[str]:
    """What may stand for a folder, best first."""
    if (inside := paths.below(folder, root)) is not None:
        return [inside and f"{inside}/"]
    parts = folder.split("/")
    return [_hash("/".join(parts[-depth:])) + "/" for depth in range(1, len(parts) + 1)] + [_hash(f"{folder}/") + "/"]


def _hash(text: str) -> str:
    return xxhash.xxh32_hexdigest(text.encode())
