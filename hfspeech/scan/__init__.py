"""The first pass over the audio, which `prepare` and `check` share."""
