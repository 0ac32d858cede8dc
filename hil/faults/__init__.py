"""The faults that a simulated robot can be given."""
