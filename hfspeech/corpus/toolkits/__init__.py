"""How each toolkit lays out a corpus. Its module has one entry point, `write(corpus, output)`."""
