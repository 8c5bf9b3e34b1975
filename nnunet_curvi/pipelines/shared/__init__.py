"""What several pipelines use: batches, resuming, and the refinement of one case."""
