"""System identification: fitting a robot's parameters to its recorded motion."""
