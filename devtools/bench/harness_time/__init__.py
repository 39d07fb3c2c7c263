"""Time the rank harness beside PyTorch's two test classes. The test files run in torch's Python."""

TESTS = 20
RANKS = 2
EMPTY_TESTS = 40
