"""DICOM images and segmentations. No name, ID or date from a header enters anything but a SEG."""
