"""The CPU backend: plain NumPy, with the same meaning as the kernels."""
