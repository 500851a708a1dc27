"""Benchmarks. Each module has `measure()`, runs by itself, and gives ratios to a peer in one run."""
