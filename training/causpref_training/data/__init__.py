"""A data set as training reads it: interactions, encoded features, splits and simulations."""
