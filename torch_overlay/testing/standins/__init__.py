"""What lets old releases run FSDP on a CPU."""
