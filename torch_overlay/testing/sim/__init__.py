"""A simulated accelerator that checks the order of its streams. See docs/sim.md."""
