"""Timed text that lies beside its recording: subtitles, Whisper's JSON, STM and TextGrids."""
