"""Regression suites: a file of cases, run side by side, and reported for CI."""
