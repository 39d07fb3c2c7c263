"""The benchmark behind scripts/bench-traversal."""
