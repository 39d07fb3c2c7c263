"""Takes fixes off a branch: for a refresh, before a merge, and before a pick."""
