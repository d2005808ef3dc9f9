"""An item's label and texts as TF-IDF weights, in any script."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict
from scipy import sparse

_MOST_CHARACTERS = 4000  # read of each cell
_MOST_WORDS = 48  # kept of each item: its heaviest
NAMED_WORDS = 3  # by an explanation
_ITEMS_AT_ONCE = 20_000
_MARKUP = r"</?[a-z!][^<>]*>|&#?\w+;|https?://\S+"
# These scripts do not set words apart, or join particles to them. Each pair of characters is a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_SPACED = rf"[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]"


def count_words(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """`row`, `word` and `count`, for the words of these columns. An absent column has none."""
    cells = [pl.col(name).cast(pl.String).str.head(_MOST_CHARACTERS) for name in columns if name in table]
    joined = pl.concat_str(cells or [pl.lit("")], separator=" ", ignore_nulls=True)
    plain = joined.str.normalize("NFKC").str.to_lowercase().str.replace_all(_MARKUP, " ")
    text = pl.col("text")
    words = pl.concat_list(
        text.str.extract_all(rf"{_SPACED}{{2,}}|\p{{Han}}"),
        text.str.extract_all(f"{_UNSPACED}{{2}}"),
        text.str.replace_all(f"{_UNSPACED}({_UNSPACED}*)", " $1").str.extract_all(f"{_UNSPACED}{{2}}"),
    )
    rows = table.select(text=plain).select(word=words).with_row_index("row")
    return rows.explode("word").drop_nulls().group_by("row", "word").len("count")


class Vocabulary(BaseModel):
    """The words that a model knows. Any other is passed over until the next training."""

    model_config = ConfigDict(frozen=True)

    columns: tuple[str, ...]
    words: tuple[str, ...]
    rarities: tuple[float, ...]  # inverse document frequencies

    @cached_property
    def _table(self) -> pl.DataFrame:
        return pl.DataFrame({"word": self.words, "rarity": self.rarities}).with_row_index("code")

    def weigh(self, table: pl.DataFrame) -> sparse.csr_array:
        """[items, words]. A row would have length 1 with its unknown words, which count as the rarest."""
        starts = range(0, max(table.height, 1), _ITEMS_AT_ONCE)
        parts = [self._weigh(table.slice(start, _ITEMS_AT_ONCE)) for start in starts]
        return sparse.csr_array(sparse.vstack(parts))

    def weightiest(self, weights: Mapping[int, float]) -> list[str]:
        """The few words to name, of those whose code has a weight above zero."""
        best = sorted(weights, key=weights.__getitem__, reverse=True)[:NAMED_WORDS]
        return [self.words[code] for code in best if weights[code] > 0]

    def _weigh(self, table: pl.DataFrame) -> sparse.csr_array:
        weight = pl.col("weight")
        cells = (
            count_words(table, self.columns)
            .join(self._table, on="word", how="left")
            .with_columns(pl.col("rarity").fill_null(self.rarities[-1]))
            .with_columns(weight=(1 + pl.col("count").log()) * pl.col("rarity"))
            .sort("row", "weight", "code", descending=[False, True, False])
            .filter(pl.int_range(pl.len()).over("row") < _MOST_WORDS)
            .with_columns(weight / weight.pow(2).sum().over("row").sqrt())
            .drop_nulls("code")
        )
        indices = (cells["row"].to_numpy().astype(np.int32), cells["code"].to_numpy().astype(np.int32))
        weights = cells["weight"].to_numpy().astype(np.float32)
        return sparse.csr_array((weights, indices), (table.height, len(self.words)))
