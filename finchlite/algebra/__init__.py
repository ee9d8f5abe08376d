"""What values are (FTypes) and what can be done to them (operators)."""
