"""`hfspeech check`: findings, the verdict and the report, which `prepare` also ends with."""
