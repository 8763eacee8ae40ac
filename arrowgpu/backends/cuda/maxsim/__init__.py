"""Exact MaxSim on a GPU (docs/internals/maxsim.md)."""
