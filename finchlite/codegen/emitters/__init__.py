"""LLVM IR for each operation of assembly. The Numba and LLVM backends both build on these."""
