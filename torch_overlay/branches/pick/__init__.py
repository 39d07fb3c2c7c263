"""Cherry-picks any change of PyTorch onto release branches, and proves it by its own tests."""
