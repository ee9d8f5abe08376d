"""`fl.kernel`: binding arguments, calling compiled code and returning its results."""
