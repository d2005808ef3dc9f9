"""Fitting the terms that stand beside NeuMF's: trend, distance, matches, repeats and baskets."""
