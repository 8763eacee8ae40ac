"""The CPU's `DensityOperations`."""
