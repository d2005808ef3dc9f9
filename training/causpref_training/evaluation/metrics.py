from causpref_training.backtest.metrics import *  # noqa: F403
