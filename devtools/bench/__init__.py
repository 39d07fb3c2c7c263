"""Benchmarks. Each measures ours beside its peer in one run."""
