"""The columns that `--add` offers, one in each module."""
