"""Elementwise work, reductions, gather and scatter, each written once over the back ends."""
