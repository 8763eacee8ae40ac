"""The CPU's `CentreOperations`."""
