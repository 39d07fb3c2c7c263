"""What happens in the process that pytest runs in."""
