"""Reads a job's log, and finds the fixes whose faults look like its errors."""
