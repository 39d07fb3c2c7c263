"""An installed torch, changed in place under a journal."""
