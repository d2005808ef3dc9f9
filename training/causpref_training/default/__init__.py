"""The default model: the paper's pipeline with taste factors, per-item terms and a tested graph."""
