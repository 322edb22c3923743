"""From manifests to shards of rows. No audio is decoded yet."""
