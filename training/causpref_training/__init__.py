"""Training CausPref models."""
