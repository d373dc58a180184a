"""The one timer, behind `mixgemm bench`, the tuner and the project's benchmarks."""
