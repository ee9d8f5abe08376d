"""Looking and measuring: `explain` and `benchmark`."""
