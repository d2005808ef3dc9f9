"""What a team would try first: the most popular items, ridge regression, and LightFM."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from scipy import linalg, sparse

from causpref.arrays import Floats
from causpref.data.encoding import CategoryEncoding, Encoding
from causpref_training.engine.run import Run
from causpref_training.evaluation.rankers import Encoded, Hyperparameters, MatrixRanker
from causpref_training.evaluation.task import TrainSet

_NEW_ITEM_PENALTY = 10.0
_LIGHTFM_FACTORS = 32
_LIGHTFM_MOST_EPOCHS = 15


def fit_popularity(training: TrainSet, setting: Hyperparameters, run: Run) -> MatrixRanker:
    data, _ = training.data()

    def scorer(items: Encoded) -> Callable[[Encoded], Floats]:
        user_counts = np.where(items.rows >= 0, data.item_user_counts[items.rows], 0.0)
        return lambda users: np.broadcast_to(user_counts, (len(users.rows), len(user_counts)))

    return MatrixRanker(data, scorer)


def fit_ridge(training: TrainSet, setting: Hyperparameters, run: Run) -> MatrixRanker:
    """From user features to each item's choices, a user's events weighted by 1/√count.

    A new item gets the coefficients that a second regression predicts from its features.
    """
    data, _ = training.data(curves=True)
    choices = sparse.diags_array(data.choices.sum(1) ** -0.5) @ data.choices
    # [U + 1, items]
    coefficients = ridge(data.profiles[data.profile_of_user].dense(), choices, setting.value)
    from_features = ridge(data.named, coefficients.T, _NEW_ITEM_PENALTY)

    def scorer(items: Encoded) -> Callable[[Encoded], Floats]:
        columns = coefficients[:, items.rows]
        columns[:, items.rows < 0] = (_with_constant(items.features[items.rows < 0]) @ from_features).T
        return lambda users: _with_constant(users.features) @ columns

    return MatrixRanker(data, scorer)


def ridge(inputs: Floats, targets: Floats | sparse.csr_array, penalty: float) -> Floats:
    """Coefficients, with an unpenalised intercept as the last row."""
    inputs = _with_constant(inputs)
    gram = inputs.T @ inputs + np.diag(np.r_[np.full(inputs.shape[1] - 1, penalty), 0])
    return np.asarray(linalg.solve(gram, (targets.T @ inputs).T, assume_a="pos"))


def _with_constant(features: Floats) -> Floats:
    return np.column_stack([features, np.ones(len(features))])


def lightfm_choices(choices: sparse.csr_array) -> sparse.coo_matrix:
    users, items = (rows.astype(np.int32) for rows in choices.nonzero())  # LightFM takes no wider ones
    return sparse.coo_matrix((choices.data, (users, items)), choices.shape)


def fit_lightfm(training: TrainSet, setting: Hyperparameters, run: Run) -> MatrixRanker:
    """WARP on features and item ids; on user ids too, if it will meet those users again."""
    from lightfm import LightFM

    data, _ = training.data(curves=True)
    user_id_count = data.user_count if training.has_returning_users else 0
    known_users = Encoded(_slots(data.schema.given_users, data.users), np.arange(data.user_count))
    known_items = Encoded(_slots(data.schema.items, data.items), np.arange(data.item_count))
    seed = int(run.rng().integers(2**31))
    model = LightFM(
        no_components=_LIGHTFM_FACTORS, loss="warp", learning_rate=setting.value, random_state=seed
    )
    model.fit(
        lightfm_choices(data.choices),
        _with_ids(known_users, user_id_count),
        _with_ids(known_items, data.item_count),
        epochs=min(setting.epochs + 3, _LIGHTFM_MOST_EPOCHS),
    )

    def scorer(items: Encoded) -> Callable[[Encoded], Floats]:
        offsets, vectors = model.get_item_representations(_with_ids(items, data.item_count))
        return lambda users: (
            model.get_user_representations(_with_ids(users, user_id_count))[1] @ vectors.T + offsets
        )

    return MatrixRanker(
        data, scorer, (lambda s, users: _slots(s.given_users, users), lambda s, items: _slots(s.items, items))
    )


def _slots(encodings: Sequence[Encoding], table: pl.DataFrame) -> Floats:
    """Uncentred, sparse indicators, which LightFM is made for; a constant; each row summing to one."""
    blocks = [np.ones((table.height, 1), np.float32)]
    for encoding in encodings:
        rows, slots, weights = encoding.all_basis_weights(table.get_column(encoding.name))
        block = np.zeros((table.height, encoding.slot_count), np.float32)
        block[rows, slots] = weights
        blocks.append(block[:, :-1] if isinstance(encoding, CategoryEncoding) else block)
    indicators = np.hstack(blocks)
    return np.asarray(indicators / indicators.sum(1, keepdims=True))


def _with_ids(side: Encoded, count: int) -> sparse.csr_matrix:
    known = np.flatnonzero((side.rows >= 0) & (side.rows < count))
    ids = sparse.csr_matrix((np.ones(len(known)), (known, side.rows[known])), (len(side.rows), count))
    return sparse.csr_matrix(sparse.hstack([sparse.csr_matrix(side.features), ids]), dtype=np.float32)
