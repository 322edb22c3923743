"""`hfspeech segment` and `transcribe`: from long recordings to a manifest of rows."""
