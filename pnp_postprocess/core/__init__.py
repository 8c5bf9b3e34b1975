"""Errors, input checks, grids and Numba helpers."""
