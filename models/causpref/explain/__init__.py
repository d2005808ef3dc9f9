"""The causal graph, and each score's causal parents."""
