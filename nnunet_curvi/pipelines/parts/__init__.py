"""What the pipelines are made of: batches, resuming, and the refinement of one case."""
