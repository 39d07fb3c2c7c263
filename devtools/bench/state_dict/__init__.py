"""The benchmark behind scripts/bench-state-dict."""
