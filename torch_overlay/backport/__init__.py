"""Commits the fixes onto topic branches of a fork's release branches."""
