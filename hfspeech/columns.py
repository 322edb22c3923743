"""The columns that a corpus can hold, each declared once. The writer, the collator and the cards read these.

A column that only serves the work has a name that starts with `@`. No field of a manifest is given such a name.
"""

from dataclasses import dataclass

import pyarrow as pa

ROW = "@row"  # a row's place in its input
ROW_LANGUAGE = "@language"  # its code, or null
ROW_CORPUS = "@corpus"  # the name of its input
ROW_INPUT = "@input"  # the place of its input in the summary's list
SPEED = "@speed"  # the factor of a perturbed copy
ESTIMATED_SECONDS = "@seconds"  # before it is decoded
AUDIO_CELL = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # how datasets stores an Audio column
IDS = pa.list_(pa.int32())


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    about: str  # for the card
    padding: int | None = None  # what a batch is filled with; None keeps the column out of batches
    mask: str | None = None  # the key of a batch that tells values from padding
    has_statistics: bool = False  # it is normalised by a mean and a deviation
    width: int | None = None  # set for a (frames, width) matrix, which datasets gives back as an array
    sampling_rate: int | None = None  # set for audio


ID = Column("id", pa.string(), "The row's name.")
TEXT = Column("text", pa.string(), "The transcript, as normalised.")
SPEAKER = Column("speaker", pa.string(), "The speaker, if known.")
DURATION = Column("duration", pa.float64(), "Seconds, as decoded.")
INPUT_FEATURES = Column(
    "input_features",
    pa.list_(pa.list_(pa.float32())),
    "A (frames, bins) array.",
    padding=0,
    mask="attention_mask",
    has_statistics=True,
)
LENGTH = Column("length", pa.int32(), "Frames, or samples where there are no features.")
LABELS = Column("labels", IDS, "Token ids.", padding=-100)
PHONE_IDS = Column("phone_ids", IDS, "Phone ids.", padding=0, mask="phone_mask")
TONE_IDS = Column("tone_ids", IDS, "Each phone's tone.", padding=0, mask="phone_mask")
DURATION_LABELS = Column("duration_labels", IDS, "Each phone's frames.", padding=0, mask="phone_mask")
AUDIO = Column("audio", AUDIO_CELL, "Mono FLAC, left undecoded.")
LANGUAGE = Column("language", pa.string(), "The language's code, if known.")
CORPUS = Column("corpus", pa.string(), "The input that the row came from.")

OF_THE_ROW = {ROW_LANGUAGE: LANGUAGE, ROW_CORPUS: CORPUS}  # the working columns that may be stored

# In the order in which they are stored. Added columns follow them, and then the user's own.
STANDARD = (ID, TEXT, SPEAKER, DURATION, INPUT_FEATURES, LENGTH, LABELS, PHONE_IDS, TONE_IDS, DURATION_LABELS, AUDIO)
