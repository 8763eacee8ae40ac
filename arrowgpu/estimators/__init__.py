"""scikit-learn estimators: each reads a column, calls one function and wraps the result."""
