"""Fitting flows to lattices."""
