"""Run plans on data."""
