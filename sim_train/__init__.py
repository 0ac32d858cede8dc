"""Robots, tasks, physics, learning, pruning and export."""
