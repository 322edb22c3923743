"""The model families that `--model` and `Collator(model=)` know. Nothing here imports torch by itself."""
