"""The corpus folder: building it, pushing it and exporting it."""
