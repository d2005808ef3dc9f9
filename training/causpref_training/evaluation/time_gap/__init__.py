"""Evaluating sequence models as events pass between training and the question."""
