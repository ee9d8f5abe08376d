"""Formats, loop orders and workspaces for sparse tensors."""
