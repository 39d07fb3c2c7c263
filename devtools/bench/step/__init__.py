"""A training step on stock torch and with the safe fixes."""
