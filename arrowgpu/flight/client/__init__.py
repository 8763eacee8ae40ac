"""The client that `ag.connect` returns."""
