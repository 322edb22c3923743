"""The model families that `--model` and `Collator(model=)` know. Reading a checkpoint needs no transformers."""
