"""Finding and parsing manifests of every format."""
