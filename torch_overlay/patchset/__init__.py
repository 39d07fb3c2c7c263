"""The fixes as they are stored: the catalog, patch files and commit messages."""
