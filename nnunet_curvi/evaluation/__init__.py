"""Metrics of overlap and topology, and the report that shows them."""
