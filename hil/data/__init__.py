"""Recordings and other programs' logs, as the verdict and the fit read them."""
