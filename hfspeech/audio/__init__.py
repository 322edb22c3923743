"""Decoding, cutting, resampling and levelling."""
