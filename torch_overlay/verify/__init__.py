"""Runs the suite without and with the fixes, and judges the results."""
