"""Every kind of finding and every reason for a reject, with what can be done about it."""

from hfspeech.errors import HfspeechError

_BOUNDS = [
    f"{side}_{length}" for side in ("min", "max") for length in ("input_len", "output_len", "output_input_ratio")
]

# Rows that `prepare` leaves out, by reason.
ERRORS = {
    "bad_record": "Correct these lines. If a field is taken for the wrong thing, use --column FIELD=NAME or FIELD=.",
    "duplicate_id": "Give each row its own id, or pass --column id= to have ids made from the paths.",
    "missing_audio": "Restore these files, or remove their rows. If the audio lies elsewhere, pass --audio-root DIR; "
    "if its column has an unusual name, --column audio=NAME.",
    "unsupported_audio": "Write this audio to plain files, and list those.",
    "unreadable_audio": "Fetch these files again, or convert them to WAV or FLAC.",
    "truncated_audio": "Fetch these files again: they were cut short.",
    "decoder_crash": "Fetch these files again, or convert them to WAV or FLAC.",
    "bad_segment": "Check that times are in seconds, that channels count from 0, and that any `segments` fit the row.",
    "too_short": "Remove these rows, or check their segment times.",
    "too_long": "Cut these recordings into utterances with hfspeech segment.",
    "non_finite": "Make these files again: they hold values that are not numbers.",
    "bad_features": "Make these feature files again, all with the same settings.",
    "empty_text": "Transcribe these rows, or remove them. If the transcripts' column has an unusual name, pass "
    "--column text=NAME. If there are none, hfspeech segment --transcribe MODEL writes them, and --unit none does "
    "without.",
    "bad_text": "Write out in words what cannot be read aloud. For espeak, check --language and --cleaner.",
    "unvoiced": "Listen to these clips: they hold no voiced speech. To keep them, take pitch out of --add.",
    "unknown_token": "Write out what is said in these rows, or add the tokens to a vocabulary of your own. For digits, "
    "--normalize numbers does that in the rows' --language, where the reading is sure.",
    "bad_alignment": "Align these rows again; if the TextGrids lie elsewhere, pass --alignments DIR.",
    "no_speaker": "Pass --column speaker=NAME, or do without --cmvn speaker and --add speaker_id.",
    "excluded": "--exclude takes every row that its file names, for a warning too. To choose by kind, use --drop.",
    "ctc_infeasible": "Subsample less, or use larger units (--unit spm). Their CTC loss would be infinite.",
    **dict.fromkeys(_BOUNDS, "Widen the bound, if these rows should be kept."),
    "max_input_len": "Widen the bound, or cut long recordings into utterances with hfspeech segment.",
    "audio_leak": "This audio is in both a training and a held-out split, so prepare keeps it on one side only.",
}
BY_EXCLUDING = "save check --json and give it to prepare --exclude."
FOUND_BY = {
    **dict.fromkeys(("transcript_mismatch", "wrong_language"), "--listen MODEL"),
    **dict.fromkeys(("several_voices", "wrong_speaker"), "--speakers"),
}
# What each may mean, and what mends it short of losing the row.
WARNINGS = {
    "transcript_mismatch": f"Listen, and correct them; or {BY_EXCLUDING}",
    "wrong_language": f"Listen, and correct the rows' language, or --language; or {BY_EXCLUDING}",
    "several_voices": f"Listen, and cut them with hfspeech segment; or {BY_EXCLUDING}",
    "wrong_speaker": f"Listen, and correct the speaker; or {BY_EXCLUDING}",
    "duration_mismatch": "Check that these are the right files. The decoded length is the one used.",
    "silent": "Check the channel and the segment times.",
    "different_channels": "Each channel holds someone else, and they are averaged. Say whom the text is of, with "
    "--channel left, right or mix, or in a `channel` column.",
    "clipped": "Listen to the worst.",
    "flat_topped": "These were clipped and then turned down. Listen to the worst.",
    "uneven_level": "A synthetic voice would learn to vary as much. --level brings the rows to one level.",
    "noisy": "Noise spoils a synthetic voice, but may help a recogniser. Listen to the worst.",
    "narrow_band": "These were recorded at a lower rate, or muffled. Look for the originals.",
    "long_silence": "Cut the silence out.",
    "cut_off": "A word may be cut. Correct the rows' times; those of subtitles, with hfspeech segment --aligner MODEL.",
    "duplicate_audio": "Each is a further copy of a clip.",
    "speaking_rate": "It may be another clip's text, or only a part. Listen to the worst.",
    "rare_character": "Correct any that is a slip. A model that needs no case or punctuation can do with --normalize "
    "nfkc,lower,punctuation.",
    "mixed_style": "A model would learn to write capitals and punctuation at random. Correct these rows, or write all "
    "alike with --normalize lower,punctuation.",
    "text_leak": "Expected of commands and digits. Otherwise the held-out scores will be too good.",
    "speaker_leak": "Expected if the model is for these speakers. Otherwise the held-out scores will be too good.",
}
# Nothing is wrong with these rows, so `check` counts them and does not list them.
NOTES = {
    "not_selected": "As --where, --max-hours or --max-per-speaker asked.",
    "dropped": "As --corrections asked.",
    "held_out_group": "Training on these would spoil a held-out split.",
}
REMEDIES = ERRORS | {kind: f"{text} --drop {kind} leaves them out." for kind, text in WARNINGS.items()} | NOTES
REMEDIES |= {kind: WARNINGS[kind] for kind in FOUND_BY}
REMEDIES["speaker_leak"] += f" For those that only --speakers finds, {BY_EXCLUDING}"
DROPPABLE = {*WARNINGS}  # these cost a row only under --drop
LEAKS = ("audio_leak", "text_leak", "speaker_leak")
_NO_FAULTS = {*_BOUNDS, "ctc_infeasible", "excluded", "audio_leak", *NOTES, *DROPPABLE}


def severity(kind: str) -> str:
    if kind in NOTES:
        return "note"
    return "warning" if kind in WARNINGS else "error"


def is_fault(reason: str) -> bool:
    """Whether a row rejected for this reason was lost to a fault, and not left out by an option or as a leak."""
    return reason not in _NO_FAULTS


def check_droppable(kinds: list[str]) -> None:
    for kind in kinds:
        if kind in FOUND_BY:
            raise HfspeechError(f"To drop {kind}, save `check {FOUND_BY[kind]} --json` and give it to --exclude.")
        if kind not in REMEDIES:
            raise HfspeechError(f"--drop does not know {kind!r}. Choose from: {', '.join(sorted(REMEDIES))}.")
