"""Options, and the complete recipe that they resolve to."""
