"""Optimisers. Each sees an Objective and nothing else."""
