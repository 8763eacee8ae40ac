"""IVF on the CPU."""
