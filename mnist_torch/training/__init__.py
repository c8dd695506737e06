"""The training step, the loop around it, and the setup of a run."""
