"""The Flight service, and its process."""
