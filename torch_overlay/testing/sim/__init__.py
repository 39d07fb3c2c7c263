"""A simulated accelerator that checks the order of its streams. See docs/reference/sim.md."""
