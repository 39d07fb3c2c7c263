"""Checks the patch set on every release, and keeps the results."""
