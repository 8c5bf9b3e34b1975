"""Label-free segmentation."""
