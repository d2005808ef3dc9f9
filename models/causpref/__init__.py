"""Recommendations for users never seen before, each with its causal parents."""
