"""The benchmark. docs/benchmarks.md has its method and results."""
