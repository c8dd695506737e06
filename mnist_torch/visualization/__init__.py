"""Figures: image grids, curves, prediction previews and evaluation reports."""
