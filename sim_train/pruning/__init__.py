"""Making the networks smaller by whole units."""
