"""The samples in a tar shard: neighbouring members whose names differ only in their extension."""

import tarfile
from collections.abc import Callable, Iterator
from itertools import groupby

from hfspeech.limits import MAX_LINE_CHARACTERS

ERRORS = (OSError, ValueError, tarfile.TarError)


def samples(tar: tarfile.TarFile, key_of: Callable[[str], str]) -> Iterator[tuple[str, list[tarfile.TarInfo]]]:
    """Each key with its members. Raises one of `ERRORS` unless the archive is whole."""
    files = (member for member in tar if member.isfile() and not member.name.rpartition("/")[2].startswith("._"))
    for key, members in groupby(files, lambda member: key_of(member.name)):
        yield key, list(members)
    # tarfile stops in silence where a header is missing or damaged. A whole archive ends in zeros.
    assert tar.fileobj is not None
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it is cut short or damaged")


def content(tar: tarfile.TarFile, member: tarfile.TarInfo, limit: int = MAX_LINE_CHARACTERS) -> bytes:
    file = tar.extractfile(member)
    return file.read(min(member.size, limit)) if file else b""
