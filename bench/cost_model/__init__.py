"""The cost models that pick tiles: timing many tiles, fitting to them, and testing the choice."""
