"""Fuse adjacent dense loops, and shrink the temporaries between them."""
