"""`hfspeech push`: a corpus on the Hub."""
