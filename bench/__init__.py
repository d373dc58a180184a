"""Benchmarks, each run as `python -m bench.NAME`. README.md gives the method."""
