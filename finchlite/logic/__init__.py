"""The logic IR: whole-array operations, as einsums and array expressions build them."""
