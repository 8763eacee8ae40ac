"""Arrow types, pandas dtypes and arrays, and the conversions from other layouts."""
