"""Schedules for dense loop nests that are not contractions."""
