"""Words, vectors and similar items, on a shop where only descriptions or embeddings tell what users want."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref import Recommender
from causpref.checkpoint import Checkpoint
from causpref.data.columns import Column
from causpref.data.profile import Profile
from causpref.data.schema import TermSpec
from causpref.data.words import count_words
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref.scoring.terms.links import row_sums
from causpref_training.api import train
from causpref_training.data.features import fit_encodings, fit_vocabulary
from tests.fixtures import served
from tests.released.opening import assert_matches

TOPICS = ["kitten", "puppy", "parrot", "goldfish", "hamster", "pony"]
FILLER = ["fine", "daily", "fresh", "classic", "value", "large", "small", "soft"]
CENTRES = np.random.default_rng(0).normal(size=(len(TOPICS), 40))


def shop(told_by):
    """A user keeps to one topic, which is usually their pet. The maker says nothing."""
    rng, topics = np.random.default_rng(0), np.arange(180) % len(TOPICS)
    items = {"item_id": [f"i{n}" for n in range(180)], "maker": rng.choice(["Acme", "Bolt", "Core"], 180)}
    pets = rng.integers(len(TOPICS), size=500)
    users = {"user_id": [f"u{n}" for n in range(500)]}
    stated = np.where(rng.random(500) < 0.7, pets, rng.permutation(pets))
    if told_by == "vectors":
        items["embedding"] = (CENTRES[topics] + rng.normal(size=(180, 40)) / 2).tolist()
        users["interests"] = (CENTRES[stated, :20] + rng.normal(size=(500, 20)) / 2).tolist()
    else:
        named = topics if told_by == "words" else rng.permutation(topics)
        items["description"] = [" ".join([*rng.choice(FILLER, 3, False), TOPICS[n]]) for n in named]
        users["pet"] = np.take(TOPICS, stated)
    events = [
        (f"u{user}", f"i{item}")
        for user, pet in enumerate(pets)
        for item in rng.choice(np.flatnonzero(topics == pet)[:-1], 6, False)
    ]
    events = pl.DataFrame(events, ["user_id", "item_id"], orient="row")
    return train(pl.DataFrame(users), pl.DataFrame(items), events, device="cpu")


@pytest.fixture(scope="module")
def words_model(tmp_path_factory):
    shop("words").save(path := tmp_path_factory.mktemp("words") / "model")
    return Checkpoint.load(path)


def with_snacks(recommender):
    posted = [ItemChange(topic, {"description": f"A fresh {topic.upper()} snack"}) for topic in TOPICS]
    return recommender.with_items([*posted, ItemChange("blank", {})])


@pytest.fixture(scope="module")
def by_words(words_model):
    return with_snacks(Recommender(words_model, "test"))


@pytest.fixture(scope="module")
def with_affinity(words_model):
    """Affinity of words, with straight curves, beside the words term. One trained item has been edited."""
    schema = words_model.schema.model_copy(update={"terms": (TermSpec(kind="affinity"),)})
    weights = {name: array for name, array in words_model.weights.items() if not name.startswith("terms.")}
    recommender = Recommender(replace(words_model, schema=schema, weights=weights), "test")
    return with_snacks(recommender.with_items([ItemChange("i1", {"description": "kitten"})]))


def first(recommender, *features, **asked):
    return recommender.recommend(*features, candidates=TOPICS, **asked)["items"][0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Red <b>MUG</b>, ｍｕｇ &amp; a https://x.example/y", {"red", "mug"}),
        ("Ёлка हिन्दी", {"ёлка", "हिन्दी"}),
        ("火锅店x2", {"火", "锅", "店", "火锅", "锅店", "x2"}),
        ("ラーメン", {"ラー", "ーメ", "メン"}),
        (None, set()),
    ],
)
def test_words_are_read_in_any_script(text, words):
    assert set(count_words(pl.DataFrame({"text": [text]}), ["text", "absent"])["word"]) == words


def test_labels_that_only_number_the_items_make_no_vocabulary():
    items = pl.DataFrame({"name": [f"Item {n}" for n in range(100)]})
    assert fit_vocabulary(items, [Column(name="name", type="category", role="label")]) is None


@pytest.mark.parametrize("asked", [{"features": {"pet": "puppy"}}, {"history": ["i1"]}, {"basket": ["i1"]}])
def test_a_posted_item_is_placed_by_its_words_and_names_them(by_words, asked):
    item = first(by_words, **asked)
    assert item["item_id"] == "puppy"
    assert any("puppy" in (via["value"] or ()) for via in item["parents"][0]["via"])
    why = by_words.explain("puppy", **asked)
    total = why["baseline"] + sum(parent["contribution"] for parent in why["parents"])
    assert total == pytest.approx(item["score"], abs=1e-4) and "puppy" in why["summary"].split(".", 2)[2]


def test_turning_an_item_down_lowers_new_ones_with_its_words(by_words):
    disliked = [{"item_id": "i1", "weight": -1}]
    assert by_words.recommend(history=disliked, candidates=TOPICS)["items"][-1]["item_id"] == "puppy"


def test_editing_a_posted_item_moves_it_and_no_other(by_words):
    changed = by_words.with_items([ItemChange("kitten", {"description": "pony"}), ItemChange("pony", None)])
    assert first(changed, history=["i5"])["item_id"] == "kitten"
    assert first(changed, history=["i1"]) == first(by_words, history=["i1"])


@pytest.mark.parametrize(
    "beside", [[], [ItemChange("i2", {"description": "pony"})], [ItemChange("new", {"description": "pony"})]]
)
def test_an_item_has_the_words_of_its_text_whatever_is_changed_beside_it(words_model, beside):
    recommender = Recommender(words_model, "test")
    (values,) = recommender.items().filter(item_id="i7").to_dicts()
    changes = [ItemChange("i7", values | {"maker": "Another"}), *beside]
    catalogue = recommender.with_items(changes).pipeline.catalogue
    for change in changes:
        expected = words_model.schema.vocabulary.weigh(pl.DataFrame([change.values]))
        words = catalogue.words(catalogue.row(change.item_id))
        assert words and words == dict(zip(expected.indices, expected.data, strict=True))


def test_a_search_finds_what_a_scan_finds_among_items_that_nobody_chose(by_words):
    for asked in ({"history": ["i1", "i8"]}, {"basket": ["i2"]}):
        found = by_words.recommend(k=30, **asked)["items"]
        assert found == by_words.recommend(k=30, exhaustive=True, **asked)["items"]
    assert by_words.explain("i175", basket=["i1"])["parents"][0]["via"][0]["value"][0] == "puppy"


@pytest.fixture(scope="module")
def crowded_and_not(by_words):
    """The same 3,000 posted items: searched by their heaviest links, and scanned through all."""
    rng = np.random.default_rng(1)
    texts = (
        " ".join([*rng.choice(FILLER, rng.integers(5), False), *rng.choice(TOPICS, 2)]) for _ in range(3000)
    )
    posted = [ItemChange(f"n{n}", {"description": text}) for n, text in enumerate(texts)]
    later = [ItemChange("n1", None), ItemChange("i8", {"description": "soft pony"})]
    scanned = by_words.with_items(posted).with_items(later)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("causpref.retrieval.segment.SMALL", 0)
        searched = by_words.with_items(posted).with_posted_indexed().with_items(later)
    assert searched.pipeline.terms[-1].long_rowed and not scanned.pipeline.terms[-1].long_rowed
    return searched, scanned


@pytest.mark.parametrize(
    "asked", [{"basket": ["i2"]}, {"history": ["i1", "i8", "i13", {"item_id": "i3", "weight": -1}]}]
)
def test_a_crowd_of_posted_items_changes_no_score_or_explanation(crowded_and_not, asked):
    searched, scanned = crowded_and_not
    new = {"exclude": [f"i{n}" for n in range(180)]}
    for options in ({}, new, {"k": 4000}):
        assert_matches(*(one.recommend(**asked, **options)["items"] for one in crowded_and_not), options)
    best = scanned.recommend(**asked, **new)["items"][0]["item_id"]
    for item in (best, "n2", "n3", "i8"):
        assert_matches(searched.explain(item, **asked), scanned.explain(item, **asked), item)


def test_a_search_reads_only_some_links_into_a_crowd(crowded_and_not, monkeypatch):
    searched, reached = crowded_and_not[0], []

    def watched(*arguments):
        reached.append(len((found := row_sums(*arguments))[0].rows))
        return found

    monkeypatch.setattr("causpref.scoring.terms.words.row_sums", watched)
    searched.recommend(basket=["i2"])
    (crowd,) = searched.pipeline.terms[-1].long_rowed
    row = searched.pipeline.catalogue.row("i2")
    assert 0 < max(reached) < np.diff(crowd.by_trained.indptr)[row]


def test_a_dislike_does_not_hide_the_links_that_a_search_left_unread(crowded_and_not):
    pipeline = crowded_and_not[0].pipeline
    query = Query.of({}, ["i2", {"item_id": "i14", "weight": -1}], None, (), (), None)
    words = pipeline.terms[-1].scores(pipeline.user(query, Profile({}, None, [])))
    segment = pipeline.catalogue.indexed
    offered, ceiling = words.candidates(1, segment)
    rest = np.setdiff1d(np.arange(segment.start, segment.stop), offered)
    assert ceiling[0] > 0 and words.values(rest).max() <= ceiling[0]


@pytest.mark.parametrize("item", ["i6", "i1", "kitten"], ids=["trained", "edited", "new"])
def test_shared_words_are_named_whichever_term_they_act_through(with_affinity, item):
    (parent,) = with_affinity.explain(item, basket=["i0"])["parents"]
    (words,) = (via["value"] for via in parent["via"] if via["feature"] == "shared_words")
    assert words[0] == "kitten"


@pytest.mark.parametrize("start", [0, 100])
def test_affinity_of_words_scans_as_it_scores_and_leaves_new_items_alone(with_affinity, start):
    pipeline = with_affinity.pipeline
    catalogue = pipeline.catalogue
    (term,) = (term for term in pipeline.terms if term.KIND == "affinity")
    scores = term.scores(pipeline.user(Query(history=["i3", "kitten"]), Profile({}, None, [])))
    rough = np.zeros((1, catalogue.size - start), np.float32)
    scores.add_rough(rough, slice(start, catalogue.size))
    assert rough == pytest.approx(scores.values(np.arange(start, catalogue.size)), abs=1e-5)
    edited, new = scores.values(np.array(catalogue.rows(["i1", "kitten"])))[0]
    assert edited > 0 and new == 0


def test_words_that_say_nothing_are_switched_off():
    model = shop("nothing")
    assert model.metrics["choices"]["words"] == []
    assert not {"words", "affinity"} & {term.KIND for term in served(model).pipeline.terms}


@pytest.mark.parametrize("item", ["i1", "i175", "puppy"])
def test_similar_items_are_for_the_same_pet_whoever_makes_them(by_words, item):
    reply = by_words.similar(item, fields=["description"])
    assert all("puppy" in found["fields"]["description"].lower() for found in reply["items"])
    assert len(reply["items"]) == 10 and not reply["warnings"]


def test_an_item_of_which_nothing_is_known_is_like_no_other(by_words):
    reply = by_words.similar("blank")
    assert (reply["items"], [warning["code"] for warning in reply["warnings"]]) == ([], ["nothing_known"])
    maker_alone = by_words.with_items([ItemChange(name, {"maker": "Acme"}) for name in "ab"])
    assert maker_alone.similar("a")["items"][0]["score"] < 0.1


def test_vectors_are_learned_from_on_both_sides_and_place_posted_items():
    model = shop("vectors")
    assert ("user.interests", "item.embedding") in {(e["source"], e["target"]) for e in model.graph["edges"]}
    posted = [ItemChange(topic, {"embedding": CENTRES[n].tolist()}) for n, topic in enumerate(TOPICS)]
    recommender = served(model).with_items(posted)
    for n, topic in enumerate(TOPICS):
        user = {"interests": CENTRES[n, :20].tolist()}
        assert first(recommender, user)["item_id"] == topic
        assert first(recommender, history=[f"i{n}"])["item_id"] == topic
        assert int(recommender.similar(topic)["items"][0]["item_id"][1:]) % len(TOPICS) == n
    why = recommender.explain("pony", user)
    assert why["parents"][0]["via"][0] == {"feature": "embedding", "value": None}
    assert len(why["summary"]) < 300


def test_a_wild_vector_neither_turns_the_directions_nor_outweighs_the_rest():
    rows = np.random.default_rng(0).normal(size=(50, 3)) * [5, 1, 1]
    table = pl.DataFrame({"v": [*rows.tolist(), [0.0, 1e300, 0.0], None]})
    (encoding,) = fit_encodings(table, [Column(name="v", type="vector", length=3)], 10, True)
    assert abs(encoding.directions[0][0]) > 0.95
    assert np.linalg.norm(encoding.basis_weights([0, 1e300, 0])[1]) == pytest.approx(encoding.longest)


@pytest.mark.parametrize("has_words", [True, False])
def test_a_model_says_that_it_reads_no_history_only_if_its_words_do_not_either(words_model, has_words):
    left_out = ("history.", "terms.") if has_words else ("history.", "terms.", "words.curves")
    weights = {name: array for name, array in words_model.weights.items() if not name.startswith(left_out)}
    schema = words_model.schema.model_copy(update={"terms": ()})
    recommender = Recommender(replace(words_model, schema=schema, weights=weights), "test")
    codes = [warning["code"] for warning in recommender.recommend(history=["i1"])["warnings"]]
    assert codes == ([] if has_words else ["history_unused"])
