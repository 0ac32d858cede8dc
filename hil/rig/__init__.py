"""Where episodes run: simulated rigs, and robots on a port."""
