"""The array functions of the namespace, and NumPy's dispatch to them."""
