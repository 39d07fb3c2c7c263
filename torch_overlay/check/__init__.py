"""Runs a user's job on torch as it is, and finds the faults that raise no error."""
