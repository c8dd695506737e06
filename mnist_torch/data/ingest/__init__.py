"""The data pipeline: discover files, assign them to splits, validate, and preprocess into an `ImageDataset`."""
