"""Fitting the unknowns together with the whole path that the robot took, by inverse dynamics."""
