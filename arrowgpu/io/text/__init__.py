"""Readers of text: CSV and TSV, JSON Lines, svmlight and word vectors."""
