"""One session over the processes that torchrun launched."""
