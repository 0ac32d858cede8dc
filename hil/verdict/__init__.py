"""From recordings to one verdict."""
