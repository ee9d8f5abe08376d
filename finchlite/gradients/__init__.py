"""Reverse-mode differentiation, from program to program. `docs/architecture.md` has the design."""
