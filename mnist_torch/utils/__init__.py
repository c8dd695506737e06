"""Devices, random state, memory, files, console output and signals."""
