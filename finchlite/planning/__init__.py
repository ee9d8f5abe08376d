"""From an array program to notation: what is computed, in which order, and what is materialized."""
