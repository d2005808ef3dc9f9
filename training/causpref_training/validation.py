from causpref_training.backtest.held_out import *  # noqa: F403
