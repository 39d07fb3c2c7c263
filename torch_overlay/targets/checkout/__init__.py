"""A git checkout of PyTorch."""
