"""From long recordings to the rows of a manifest: cutting, aligning and transcribing."""
