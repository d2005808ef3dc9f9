from causpref_training.backtest.intervals import *  # noqa: F403
