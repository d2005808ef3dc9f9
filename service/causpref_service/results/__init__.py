"""Whether the lists work: conversions, and experiments between two versions."""
