"""Rigs, faults, the drift verdict and its report."""
