"""From a photo, scan or drawing to normalized characters. Uses NumPy, SciPy and Pillow, but not torch."""
