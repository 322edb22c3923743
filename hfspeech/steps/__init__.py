"""The public steps: the stages, mapped over a dataset."""
