"""The tables of formats and tiles, and the kernels that follow from them.

The build reads this package too, so it imports only the standard library.
"""
