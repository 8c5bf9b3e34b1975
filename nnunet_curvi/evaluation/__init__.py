"""Metrics of overlap and topology, their summaries, and the choice of postprocessing by them."""
