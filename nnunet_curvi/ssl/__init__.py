"""Shape self-learning (SSL) strip convolutions."""
