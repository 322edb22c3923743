"""`hfspeech export`: one module for each toolkit."""
