"""CAGRA graphs, through cuVS."""
