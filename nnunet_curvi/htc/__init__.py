"""The hierarchical topology constraint (HTC) loss."""
