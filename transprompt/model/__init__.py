"""The network: a backbone, prompt encoders and one head per task."""
