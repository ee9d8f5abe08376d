"""Passes that compute in a wider type, or check for overflow."""
