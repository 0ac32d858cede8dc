"""Writing a run as a bundle."""
