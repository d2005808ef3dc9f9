"""A released import path: the paper's Algorithm 1."""

from causpref_training.engine.sampling import anti_preference_sample as anti_preference_sample
