"""The catalogue, and finding its best eligible items for a score."""
