"""Reading a verb's arguments: queries, filters, keys and operands."""
