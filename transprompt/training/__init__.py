"""The objective, the sampler and the one training loop."""
