"""A folder that makes one command see a patched torch."""
