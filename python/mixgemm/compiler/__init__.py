"""Compiles GEMM kernels at run time, into a cache on disk. It needs no GPU."""
