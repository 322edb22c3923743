"""The ids that version 0.1 made of paths and places. Corpora and lists for --exclude from then still hold them."""

import functools

import pyarrow as pa
import pyarrow.compute as pc
import xxhash


def of_stated(stated: pa.Array) -> pa.Array:
    is_path = pc.match_substring_regex(stated, r"^(?:/|~/|[A-Za-z]:[/\\])")
    if not pc.any(is_path).as_py():
        return stated
    return pc.if_else(is_path, of_paths(pc.replace_substring(stated, "\\", "/")), stated)


def of_paths(written: pa.Array) -> pa.Array:
    """Outside the corpus, a hash stood for the whole of the folder's path."""
    is_outside = pc.match_substring_regex(written, r"^(?:/|~/|[A-Za-z]:/|\.\./)").fill_null(False)
    parts = (path.rpartition("/") for path in written.filter(is_outside).to_pylist())
    hashed = pa.array([f"{_folder_hash(folder)}/{name}" for folder, _, name in parts], pa.string())
    return pc.replace_with_mask(
        pc.replace_substring_regex(written, r"^\./", "", max_replacements=1), is_outside, hashed
    )


@functools.lru_cache(maxsize=1024)
def _folder_hash(folder: str) -> str:
    return xxhash.xxh32_hexdigest(folder.encode())
