"""The simulated device against the CPU, on torch's own samples. See docs/reference/sim.md."""
