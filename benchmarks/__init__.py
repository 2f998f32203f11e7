"""Timings beside the fastest peers. Run with `pytest benchmarks`."""
