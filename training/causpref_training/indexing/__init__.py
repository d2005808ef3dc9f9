"""Building the FAISS indexes, and tuning them against the real scorer."""
