"""Whether the lists work: conversions, money and experiments."""
