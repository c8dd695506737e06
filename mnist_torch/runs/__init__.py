"""Run directories and their comparison. Nothing here imports torch."""
