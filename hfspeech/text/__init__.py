"""Transcripts: normalisation, vocabularies and tokenizers."""
