"""Benchmarks. Each module has `measure()`, which gives ratios to a peer in one run."""
