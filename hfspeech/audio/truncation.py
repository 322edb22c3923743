"""Telling a download that was cut short from a whole file, which libsndfile mostly does not."""

import re
from collections.abc import Callable

import soundfile

_SHORT_CHUNK = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_PIPED_SIZE = 0x7FFFF000  # a writer that cannot seek back states a size of this or more
_SPHERE_COUNT = re.compile(rb"sample_count -i (\d{1,18})\s")

# MPEG layer III, by the header's version field: 3 is MPEG-1, 2 is MPEG-2 and 0 is MPEG-2.5.
_MP3_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
MP3_FRAME = 1152


def is_cut_short(file: soundfile.SoundFile, decoded: int, read: Callable[[int], bytes]) -> bool:
    """Whether a file that decoded to `decoded` samples has lost its end. `read(n)` gives its first n bytes."""
    container = file.format
    if container == "MP3":
        samples, whole = count_mp3_samples(read(-1))
        return not whole or decoded < (samples or file.frames) - 2 * MP3_FRAME
    if container == "NIST":
        stated = _SPHERE_COUNT.search(read(1024))
        return stated is not None and int(stated[1]) > decoded * file.channels
    if container == "FLAC":
        return decoded < file.frames
    log = file.extra_info
    if container == "OGG":
        return "lacks an end-of-stream" in log
    chunk = _SHORT_CHUNK.search(log) if "should be" in log else None
    return chunk is not None and int(chunk[2]) + 1 < int(chunk[1]) < _PIPED_SIZE


def count_mp3_samples(data: bytes) -> tuple[int, bool]:
    """Walk an MP3's frames: their samples, and whether the last is whole.

    Without a Xing header libsndfile only estimates the length. With one it knows, and this returns 0 samples.
    """
    position = 0
    if data[:3] == b"ID3" and len(data) >= 10:
        position = 10 + sum((byte & 0x7F) << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=True))
    if re.search(b"Xing|Info|VBRI", data[position : position + 64]):
        return 0, True
    samples = 0
    while position + 4 <= len(data):
        sync, kind, sizes = data[position : position + 3]
        version, rate = kind >> 3 & 3, sizes >> 2 & 3
        kilobits = (_MPEG1_KILOBITS if version == 3 else _MPEG2_KILOBITS)[sizes >> 4]
        if sync != 0xFF or kind & 0xE6 != 0xE2 or version == 1 or rate == 3 or not kilobits:
            break  # a closing tag
        frame = MP3_FRAME if version == 3 else MP3_FRAME // 2
        position += frame * 125 * kilobits // _MP3_RATES[version][rate] + (sizes >> 1 & 1)
        samples += frame
    return samples, position <= len(data)
