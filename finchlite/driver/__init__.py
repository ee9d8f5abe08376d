"""Compile notation, cache the result, choose the version that suits a call, and call it."""
