"""Passes from notation to notation that decide loop order, tiles, threads and precision."""
