"""Acoustic features and their statistics."""
