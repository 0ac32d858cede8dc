"""One module for each group of commands. Heavy packages are imported inside the commands."""
