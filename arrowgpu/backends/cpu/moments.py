"""The CPU's `MomentOperations`."""
