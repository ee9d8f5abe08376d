"""Recognize a contraction, and give it packed panels and a register tile."""
