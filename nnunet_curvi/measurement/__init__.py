"""Centerlines between the voxels, and what is measured along them."""
