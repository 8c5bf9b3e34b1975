"""Skeletons, radii and components of masks."""
