"""Naming what is wrong with a robot, in layers: the link, the sensors, the wiring, then the dynamics."""
