"""Fuzzers for finchlite. `python -m fuzz --help` lists the options."""
