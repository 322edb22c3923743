"""What an audio file's own structure says of its length, where decoders believe its header or give a part in silence.

Each module has a `survey` that reads no samples and returns a `Layout`.
"""
