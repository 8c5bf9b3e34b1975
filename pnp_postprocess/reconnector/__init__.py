"""The learned prior: its network, its weights and the synthetic pairs that train it."""
