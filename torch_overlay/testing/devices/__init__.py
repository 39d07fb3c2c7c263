"""Which devices there are, and which rank gets which."""
