"""From a user to a score for each item, as a sum of terms."""
