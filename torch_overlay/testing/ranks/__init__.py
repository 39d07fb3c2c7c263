"""Forking a test's ranks, and taking them through its phases."""
