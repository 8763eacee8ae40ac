"""The CPU's `ListOperations`."""
