"""How a verdict and a table name each sort of question."""

from causpref_training.backtest.questions import Sort

ASKED = {
    Sort.NEWCOMERS: "for newcomers",
    Sort.RETURNING: "for returning users",
    Sort.BETWEEN_CLICKS: "between clicks",
    Sort.BASKETS: "with part of a basket",
    Sort.SHOWN: "among the items shown",
}
HEADINGS = {
    Sort.NEWCOMERS: "Newcomers",
    Sort.RETURNING: "Returning users",
    Sort.BETWEEN_CLICKS: "Between clicks",
    Sort.BASKETS: "Baskets",
    Sort.SHOWN: "Among the items shown",
}
