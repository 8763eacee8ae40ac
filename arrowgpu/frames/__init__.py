"""One small adapter a dataframe library, and the conversions between them."""
