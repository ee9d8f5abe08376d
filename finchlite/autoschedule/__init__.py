"""Schedules, which take notation to notation: the user's transforms, and the automatic choice."""
