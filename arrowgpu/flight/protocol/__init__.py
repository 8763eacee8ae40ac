"""What client and server agree on: commands, messages, errors and limits."""
