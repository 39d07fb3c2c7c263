"""What `compare` costs the job that it records."""
