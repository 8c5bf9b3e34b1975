"""Reading and writing what users store: images, masks, probabilities and JSON."""
