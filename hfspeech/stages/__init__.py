"""Stages: each takes a batch of rows and gives a batch."""
