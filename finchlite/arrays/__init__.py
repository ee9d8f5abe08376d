"""`fl.Array`: the class, its views and updates, and how an operation on it is computed."""
