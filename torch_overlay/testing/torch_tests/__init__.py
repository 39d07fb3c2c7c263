"""Runs PyTorch's own tests, unchanged, on our ranks. See docs/reference/torch-tests.md."""
