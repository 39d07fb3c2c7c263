"""Runs PyTorch's own distributed tests, unchanged, on our ranks. See docs/torch-tests.md."""
