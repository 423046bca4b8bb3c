"""The paper's experiments: their protocols, their ledger and their tables."""
