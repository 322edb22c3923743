"""`hfspeech prepare`: the one build, and the folder that it writes."""
