"""Compiling scheduled notation, and calling the result on tensors."""
