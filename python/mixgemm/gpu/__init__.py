"""The GPU backend: hands views of arrays to the compiled kernels."""
