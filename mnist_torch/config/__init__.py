"""Compose and validate the config of a run from overrides and config files."""
