"""Fitting a simulated robot to a recording, on short replays that restart from measured states."""
