"""Tasks, and their way from files to batches."""
