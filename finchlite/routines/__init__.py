"""Operations that run outside planned kernels: indexing, views and moving sparse entries."""
