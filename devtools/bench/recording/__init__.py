"""What `compare` and `check` cost the job that they record."""
