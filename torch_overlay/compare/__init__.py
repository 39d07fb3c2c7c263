"""Runs a user's job on stock and on patched torch, and judges what was recorded."""
