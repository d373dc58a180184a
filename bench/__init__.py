"""The benchmarks. `python -m bench` lists them, and README.md gives the method."""
