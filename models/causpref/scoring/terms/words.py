"""Words: an item that few have chosen rises with its likeness to the basket or, without one, the history."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows, Weights, compact, section, unpack_sparse
from causpref.compiled import Doubles, Ints, Ints2, Singles, WrittenDoubles2, kernel, subroutine
from causpref.data.columns import SHARED_WORDS
from causpref.data.schema import Schema, TermSpec
from causpref.distinct import numbered
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.ranker import Candidates
from causpref.retrieval.resemblance import Traits
from causpref.retrieval.segment import Segment, Stacked
from causpref.scoring.terms.base import BASKET, HISTORY, Attribution, CausalPath, Term, Users, add_scaled
from causpref.scoring.terms.links import WHOLE_ROW, block, row_sums, split_values
from causpref.scoring.terms.resemblances import Resemblances
from causpref.scoring.terms.sparse import OFFERED, SparseScores, UserItems

LATEST = 256  # events that are read
_FAINT = 0.01  # a likeness well under this counts for nothing
_NAMING = 3  # of the user's items, whose words an explanation may name


@subroutine
def lift(likeness: Floats | Rows, events: int | Floats) -> Floats:
    """The signal for an item's likeness, summed over so many events. A dislike makes it negative."""
    lifted: Floats = np.arcsinh(likeness / (2 * _FAINT * np.maximum(events, 1) ** 0.5))
    return lifted


class Curve(NamedTuple):
    """value = novelty × (gain × lift − offset), where offset = level + rise × log(liked items).

    The offset is subtracted so that new items as a whole do not crowd out established ones.
    """

    gain: float = 0.0
    level: float = 0.0
    rise: float = 0.0


class UserWords(NamedTuple):
    """The trained items of one user's history or basket, and how their likeness counts."""

    serials: Rows
    signs: Floats  # from -1, rejected, to 1
    gain: float
    offset: float


class LikenessTable(NamedTuple):
    """The likeness of trained items to a run of the catalogue's rows, which begins at `start`."""

    matrix: sparse.csr_array  # [trained items, rows]
    start: int
    novelty: Floats  # of the items of that run

    def lifted(self, user: int, words: UserWords, most: int = WHOLE_ROW) -> UserItems:
        """The items that are like this user's, with their values before the offset."""
        items, sums = row_sums(self.matrix, words.serials, words.signs[None], most)
        values = _lifts(sums[0], len(words.serials), words.gain, items.rows, self.start, self.novelty)
        return UserItems(user, items, values)


class WordsTerm(Term):
    """An item's novelty is 1 if it is new, and 0 if it is well known. `Curve` has the formula."""

    KIND = "words"
    TITLE = "words"
    PARENTS = (HISTORY, BASKET)
    READS_BASKET = True
    VIAS: ClassVar = {
        SHARED_WORDS: {"label": "shares the words {value}", "clause": ", through its words ({value})"}
    }

    def __init__(self, schema: Schema, weights: Weights, catalogue: Catalogue) -> None:
        arrays = section(weights, "words")
        self.spec = TermSpec(kind=self.KIND)
        self.vocabulary = schema.vocabulary
        self._schema = schema
        self._feature_weights = weights["similar.weights"]
        for_history, for_basket = arrays["curves"].tolist()
        self._for_history = Curve(*for_history)
        self._for_basket = Curve(*for_basket)
        self._novelty_by_serial = np.r_[arrays["novelty"], 1]  # the last is for any new item
        nearest = unpack_sparse(section(arrays, "nearest"), catalogue.split)
        self._of_segment = {
            catalogue.trained: Resemblances(catalogue.trained, nearest, arrays["novelty"], [])
        }
        self._follow(catalogue)

    @classmethod
    def is_stored_in(cls, weights: Weights) -> bool:
        return "words.curves" in weights

    @classmethod
    def open(cls, spec: TermSpec, schema: Schema, weights: Weights, catalogue: Catalogue) -> Self:
        return cls(schema, weights, catalogue)

    def over(self, catalogue: Catalogue) -> Self:
        changed = copy.copy(self)
        changed._follow(catalogue)
        return changed

    def _follow(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        known = self._of_segment
        self._of_segment = {s: known.get(s) or self._resemblances(s) for s in catalogue.segments}
        parts = list(self._of_segment.values())
        self.novelty = Stacked([part.novelty for part in parts])
        self.long_rowed: list[Resemblances] = []  # these are searched; the `tables` are read whole
        is_read_as_one = len(self.novelty.parts) < len(parts)  # as a small catalogue's segments are
        if is_read_as_one:
            matrix = compact(sparse.vstack([part.by_item for part in parts]).T)
            tables = [LikenessTable(matrix, *self.novelty.parts[0])]
        else:
            self.long_rowed = [part for part in parts if part.has_long_rows]
            tables = [_table(part, part.by_trained) for part in parts if not part.has_long_rows]
        self.tables = [table for table in tables if table.matrix.nnz]

    def prepare(self, segments: Sequence[Segment]) -> None:
        for part in self.long_rowed:
            part.by_trained  # noqa: B018
            if part.segment in segments:
                part.by_trained_largest_first  # noqa: B018

    def _resemblances(self, segment: Segment) -> Resemblances:
        """Of a segment of posted items. Those that an earlier view held unchanged keep their lists."""
        digests = segment.table.hash_rows().to_list()
        novelty = self._novelty_by_serial.take(segment.serials, mode="clip")
        blocks = [compact(sparse.csr_array((1, self.catalogue.split)))]  # an empty list comes first
        indices = np.zeros(len(segment), np.int64)  # of each item's list, among the rows of all the blocks

        def add_block(items: Rows, lists: sparse.csr_array) -> None:
            indices[items] = sum(block.shape[0] for block in blocks) + np.arange(len(items))
            blocks.append(lists)

        _, *posted_earlier = self._of_segment.values()
        for earlier in posted_earlier:
            index_there = np.array([earlier.index_of_digest.get(digest, -1) for digest in digests])
            (unchanged,) = (index_there >= 0).nonzero()
            if len(unchanged):
                add_block(unchanged, earlier.by_item[index_there[unchanged]])

        (changed,) = ((indices == 0) & (novelty > 0)).nonzero()  # a well-known item needs no list
        if len(changed):
            traits = Traits(self._schema.items, segment.table[changed], segment.traits.words[changed])
            trained = self.catalogue.trained.traits
            add_block(changed, trained.nearest(traits, segment.serials[changed], self._feature_weights))
        return Resemblances(segment, sparse.csr_array(sparse.vstack(blocks))[indices], novelty, digests)

    def scores(self, users: Users) -> "WordScores | None":
        if not (self.tables or self.long_rowed):
            return None
        basket = [row for row in self.catalogue.remembered(users.query.basket) if row is not None]
        if basket and self._for_basket.gain:
            words = self._user_words(np.array(basket), np.ones(len(basket)), self._for_basket)
            return WordScores(self, BASKET.kind, dict.fromkeys(range(len(users)), words), len(users))
        if not (self._for_history.gain and any(users.histories)):
            return None
        by_user = {
            user: self._user_words(history.rows[-LATEST:], history.weights[-LATEST:], self._for_history)
            for user, history in enumerate(users.histories)
            if history
        }
        return WordScores(self, HISTORY.kind, by_user, len(users))

    def _user_words(self, rows: Rows, weights: Floats, curve: Curve) -> UserWords:
        serials, signs, liked = _latest_signs(self.catalogue.serials(rows), weights, self.catalogue.split)
        offset = max(curve.level + curve.rise * math.log(liked), 0) if liked else 0
        return UserWords(serials, signs, curve.gain, offset)


def _table(part: Resemblances, matrix: sparse.csr_array) -> LikenessTable:
    return LikenessTable(matrix, part.segment.start, part.novelty)


@kernel
def _latest_signs(serials: Ints, weights: Doubles, split: int) -> tuple[Rows, Floats, int]:
    """The events' trained items, each one's latest weight held to ±1, and how many are liked."""
    _, items, item_of_event = numbered(serials)
    signs = np.empty(len(items))
    for event in range(len(weights)):
        signs[item_of_event[event]] = min(max(weights[event], -1.0), 1.0)
    count = 0
    liked = 0
    for item in range(len(items)):
        if items[item] < split:
            items[count] = items[item]
            signs[count] = signs[item]
            count += 1
            liked += signs[item] > 0
    return items[:count], signs[:count], liked


@kernel
def _lifts(likeness: Doubles, events: int, gain: float, rows: Ints, start: int, novelty: Singles) -> Floats:
    """novelty × gain × lift. `novelty` begins at the row `start`."""
    lifts = np.empty(len(rows))
    for n in range(len(rows)):
        lifts[n] = gain * lift(likeness[n], events) * novelty[rows[n] - start]
    return lifts


@kernel
def _subtract_offset(
    total: WrittenDoubles2, user: int, rows: Ints2, start: int, novelty: Singles, offset: float
) -> None:
    user_rows = rows[user % len(rows)]
    for n in range(len(user_rows)):
        if 0 <= user_rows[n] - start < len(novelty):
            total[user, n] -= offset * novelty[user_rows[n] - start]


class WordScores(SparseScores):
    """The lifts are the sparse part. The offset only lowers, so their upper bound still holds."""

    def __init__(self, term: WordsTerm, kind: str, by_user: dict[int, UserWords], users: int) -> None:
        lifted = [table.lifted(user, words) for user, words in by_user.items() for table in term.tables]
        super().__init__(lifted, users)
        self._term = term
        self._kind = kind
        self._by_user = by_user
        self._last_shares: tuple[Rows, Floats] | None = None

    def add(self, total: Floats, rows: Rows) -> None:
        super().add(total, rows)
        for user, words in self._by_user.items():
            for start, novelty in self._term.novelty.parts:
                _subtract_offset(total, user, rows, start, novelty, words.offset)
            for part in self._term.long_rowed:
                user_rows = rows[user % len(rows)]
                items, events, likeness = part.pairs(user_rows, words.serials)
                sums = np.bincount(items, likeness * words.signs[events]).astype(np.float64)
                (alike,) = sums.nonzero()
                total[user, alike] += _lifts(
                    sums[alike],
                    len(words.serials),
                    words.gain,
                    user_rows[alike],
                    part.segment.start,
                    part.novelty,
                )

    def add_rough(self, total: Floats, rows: slice) -> None:
        super().add_rough(total, rows)
        novelty = self._term.novelty[rows]
        for user, words in self._by_user.items():
            add_scaled(total, user, novelty, -words.offset)
        for part in self._term.long_rowed:
            if part.segment.start < rows.stop and rows.start < part.segment.stop:
                table = _table(part, part.by_trained)
                lifted = [table.lifted(user, words) for user, words in self._by_user.items()]
                SparseScores(lifted, self._users).add_rough(total, rows)

    def candidates(self, depth: int, segment: Segment) -> Candidates:
        """Where rows are long the candidates are approximate, as an index's are, and ignore dislikes."""
        for part in self._term.long_rowed:
            if part.segment is segment:
                table = _table(part, part.by_trained_largest_first)
                lifted = [
                    table.lifted(user, words._replace(signs=words.signs.clip(0)), OFFERED * depth + 1)
                    for user, words in self._by_user.items()
                ]
                return SparseScores(lifted, self._users).candidates(depth, segment)
        return super().candidates(depth, segment)

    def attribution(self, rows: Rows) -> Attribution:
        path = CausalPath(self._kind, self._kind, SHARED_WORDS)
        return Attribution((path,), self.values(rows)[:, :, None], [partial(self._shared_words, rows)])

    def events(self, kind: str, rows: Rows) -> tuple[Rows, Floats] | None:
        if kind != self._kind or not self.values(rows).any():
            return None
        return self._term.catalogue.trained_rows(self._by_user[0].serials), self._shares(rows)

    def _shares(self, rows: Rows) -> Floats:
        """[items, the first user's items]. Each share has the sign of its event."""
        if self._last_shares is None or self._last_shares[0] is not rows:
            words = self._by_user[0]
            likeness = np.zeros((rows.shape[1], len(words.serials)))
            for table in self._term.tables:
                likeness += block(table.matrix, words.serials, rows[0])
            for part in self._term.long_rowed:
                found = part.pairs(rows[0], words.serials)
                likeness[found.row, found.column] = found.value
            shares = split_values(np.abs(self.values(rows)[0]), likeness, words.signs)
            self._last_shares = rows, shares
        return self._last_shares[1]

    def _shared_words(self, rows: Rows, item: int) -> list[str] | None:
        """The words that an item shares with the first user's items, weightiest first."""
        catalogue = self._term.catalogue
        vocabulary = self._term.vocabulary
        assert vocabulary is not None
        if not self.values(rows).item(0, item):
            return None
        strengths = map(abs, self._shares(rows)[item].tolist())
        strongest = sorted(zip(strengths, self._by_user[0].serials.tolist(), strict=True))[-_NAMING:]
        words = catalogue.words(rows.item(0, item))
        pulls = dict.fromkeys(words, 0.0)
        for strength, serial in strongest:
            if strength:
                for code in words.keys() & catalogue.words(serial):
                    pulls[code] += strength * words[code]
        return vocabulary.weightiest(pulls) or None

    def tie(self, rows: Rows, item: int, event_row: int) -> str | None:
        return SHARED_WORDS
