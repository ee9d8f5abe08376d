"""Typed notation to assembly. Formats describe their fibers as looplets, which shape the loops."""
