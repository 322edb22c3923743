"""One module for each format, with `matches(manifest) -> bool` and `read(manifest) -> Iterator[Record]`."""
