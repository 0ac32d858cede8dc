"""The inference engines. `deploy.engine` is the way in."""
