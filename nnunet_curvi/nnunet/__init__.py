"""nnU-Net's folders, datasets, trained models and trainer lookup."""
