"""Reading rows from whatever holds them."""
