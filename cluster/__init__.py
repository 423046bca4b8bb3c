"""Where work runs: Ray Train with DeepSpeed, the scoring pool and Tune."""
