"""Questions about loops: dependences, strides, costs, bounds and size classes."""
