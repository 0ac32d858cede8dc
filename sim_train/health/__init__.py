"""Reading a training's health from its log."""
