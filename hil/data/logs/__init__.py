"""Turning other programs' logs into recordings."""
