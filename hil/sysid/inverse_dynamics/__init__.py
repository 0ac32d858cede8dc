"""Fitting by inverse dynamics: the forces that the recorded motion calls for, against those commanded."""
