from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse
from scipy.special import expit, softmax

from benchmarks import markets
from benchmarks.graph_recovery import discovered, edges_of, f1
from causpref import Recommender
from causpref.batch import Batch
from causpref.errors import QueryError
from causpref.query import Query
from causpref.retrieval.catalogue import ItemChange
from causpref_training.data.interactions import Interactions
from causpref_training.data.simulation import EXAMPLE_FEATURES, TRUE_EDGES, dining_market
from causpref_training.default.cold import ColdLoss, ColdModel, new_learner, new_neumf
from causpref_training.default.sign_flip import Conditioned
from causpref_training.default.structure import find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run
from tests.fixtures import served, trained


def user_edges(graph):
    return {(e["source"][5:], e["target"][5:]): e for e in graph["edges"] if e["source"].startswith("user.")}


def scores(recommender, features=None, **query):
    items = recommender.recommend(features, k=10_000, **query)["items"]
    return np.array([item["score"] for item in sorted(items, key=lambda item: item["item_id"])])


def test_it_finds_the_demos_graph_and_beats_popularity(recommender):
    edges, validation = user_edges(recommender.graph()), recommender.metrics["validation"]
    assert set(edges) == TRUE_EDGES
    assert all(edge["support"] > 0.9 and edge["strength"] > 0.1 for edge in edges.values())
    assert validation["ndcg"] > validation["popularity_ndcg"] + validation["margin"]


def test_it_recovers_nonlinear_effects_and_item_edges_among_thirty_features():
    from_users, among_items = discovered(markets.tangled_market(seed=100), 0)
    assert from_users >= markets.TANGLED_USER_EDGES
    assert f1(from_users, markets.TANGLED_USER_EDGES) >= 0.9
    assert among_items == markets.TANGLED_ITEM_EDGES


@pytest.mark.parametrize("seed", range(100, 104))
def test_shuffled_features_get_no_edge(seed):
    assert discovered(markets.shuffled(markets.tangled_market(seed, users=800), seed), seed)[0] == set()


def test_with_features_of_pure_noise_it_says_so_and_invents_no_parent(market):
    model = trained(markets.shuffled(market, 0))
    explanation = served(model).explain("r0", EXAMPLE_FEATURES)
    assert any("No user feature" in note for note in model.notes)
    assert (explanation["parents"], explanation["unused"]) == ([], list(EXAMPLE_FEATURES))
    assert "nothing known about this user" in explanation["summary"]


def test_of_two_copies_of_a_cause_exactly_one_gets_the_edge(market):
    column = next(column for column in market.user_columns if column.name == "age").model_copy(
        update={"name": "born"}
    )
    doubled = replace(
        market,
        users=market.users.with_columns(born=2000 - pl.col("age")),
        user_columns=(*market.user_columns, column),
    )
    assert len(discovered(doubled, 0)[0] & {("age", "cuisine"), ("born", "cuisine")}) == 1


def test_the_ranking_gradient_reaches_the_learner_along_its_edges_alone(market, monkeypatch):
    monkeypatch.setattr("causpref_training.default.cold.RECONSTRUCTION", 0.0)
    run = Run(torch.device("cpu"), 0)
    structure = find_structure(WeightedInteractions(Interactions.of(market)), run)
    regression, penalties = structure.regression(False), structure.penalties(False, 1, 1)
    model = ColdModel(
        regression, 0 * penalties, new_learner(regression, penalties, run), new_neumf(structure.space, run)
    )
    ColdLoss(model, np.zeros(market.items.height), run)(torch.arange(100)).backward()
    learner, start = model.learner, model.learner.user_columns
    on_an_edge = learner.mask[learner.node_of_column][:, learner.node_of_column][:start] > 0
    assert learner.first.grad[:start][on_an_edge].abs().median() > 1e-5
    assert not learner.first.grad[:start][~on_an_edge].any()


def test_cutting_an_edge_changes_scores_and_leaves_its_feature_unused(checkpoint, recommender):
    from causpref.checkpoint import Checkpoint

    whole = Checkpoint.load(checkpoint)
    edges = tuple(edge for edge in whole.graph.edges if edge.source != "user.has_car")
    cut = Recommender(replace(whole, graph=whole.graph.model_copy(update={"edges": edges})), "cut")
    without = {name: value for name, value in EXAMPLE_FEATURES.items() if name != "has_car"}
    assert np.abs(scores(cut, EXAMPLE_FEATURES) - scores(recommender, EXAMPLE_FEATURES)).max() > 0.1
    assert scores(cut, EXAMPLE_FEATURES) == pytest.approx(scores(recommender, without), abs=2e-6)
    assert cut.explain("r0", EXAMPLE_FEATURES)["unused"] == ["has_car"]


def test_the_preference_is_the_mean_of_what_such_users_choose(market, recommender):
    spenders = market.users.filter(pl.col("dining_spend").is_between(220, 260))
    chosen = market.events.join(spenders, on="user_id").join(market.items, on="item_id")
    preference = recommender.explain("r0", {"dining_spend": 240})["preference"]
    assert preference["price"] == pytest.approx(chosen["price"].mean(), rel=0.06)
    assert preference["price"] > 1.1 * recommender.explain("r0")["preference"]["price"]
    assert sum(preference["cuisine"].values()) == pytest.approx(1, abs=1e-4)


def test_history_moves_the_preference_further_as_it_grows_and_recent_events_count_more(market, recommender):
    sushi, noodles = (market.items.filter(cuisine=name)["item_id"].to_list() for name in ("sushi", "noodles"))

    def share(history):
        return recommender.explain("r0", history=history)["preference"]["cuisine"]["sushi"]

    assert share([]) < share(sushi[:1]) < share(sushi[:3]) < share(sushi[:10]) < 1
    assert share(noodles[:3] + sushi[:3]) > share(sushi[:3] + noodles[:3])


def test_new_items_score_on_the_scale_of_old_ones_with_the_same_features(market, recommender):
    twins = [ItemChange(f"twin-{row.pop('item_id')}", row) for row in market.items.iter_rows(named=True)]
    old = scores(recommender, EXAMPLE_FEATURES)
    new = scores(recommender.with_items(twins), EXAMPLE_FEATURES, candidates=[twin.item_id for twin in twins])
    assert np.corrcoef(old, new)[0, 1] > 0.85
    assert abs(np.mean(new - old)) < 0.2 * old.std()


def test_without_popularity_less_chosen_items_come_up(market, recommender):
    counts = dict(market.events["item_id"].value_counts().iter_rows())

    def audience(popularity):
        items = recommender.recommend(EXAMPLE_FEATURES, popularity=popularity)["items"]
        return np.mean([counts.get(item["item_id"], 0) for item in items])

    assert audience(0) < audience(1) < audience(5)
    assert not scores(recommender, popularity=0).any()


def test_validation_switches_the_mlp_on_for_what_gmf_cannot_learn():
    rng = np.random.default_rng(0)
    wish, (a, b) = rng.normal(size=5000), rng.normal(size=(2, 3000))
    utility = np.outer(wish, 0.5 * a + 0.5 * b + 1.5 * np.sign(a * b))
    users, items = pl.DataFrame({"wish": wish}), pl.DataFrame({"a": a, "b": b})
    model = trained(markets.choose(users, items, utility, 1, 0))
    assert model.metrics["choices"]["mlp"]
    assert "Kept by validation and the edge tests: the MLP branch" in model.notes[0]
    corners = {"++": (1.0, 1.0), "--": (-1.0, -1.0), "+-": (1.0, -1.0), "-+": (-1.0, 1.0)}
    recommender = served(model).with_items(
        [ItemChange(name, {"a": a, "b": b}) for name, (a, b) in corners.items()]
    )
    lift = {name: recommender.explain(name, {"wish": 1.5})["parents"][0]["contribution"] for name in corners}
    assert (
        lift["++"] + lift["--"] - lift["+-"] - lift["-+"] > 2
    )  # zero for any sum of an effect of a and one of b


@pytest.fixture(scope="module")
def seasons():
    return served(trained(markets.seasonal_market(0, pulls=(0.9, 0.5, 0.0)), environment="season"))


def test_an_edge_that_differs_between_environments_is_marked(seasons):
    edges = user_edges(seasons.graph())
    stable = {edge: found["stable"] for edge, found in edges.items() if edge[1] != "taste"}
    assert stable == {("income", "price"): True, ("advert", "sweet"): False}
    assert all(found["strength"] < 0.2 for edge, found in edges.items() if edge[1] == "taste")


@pytest.mark.parametrize("season", [{}, {"season": "never seen"}])
def test_an_unseen_or_missing_environment_gets_the_stable_edges_only(seasons, season):
    assert np.array_equal(scores(seasons, season | {"advert": 2}), scores(seasons))
    assert seasons.explain("i0", season | {"advert": 2, "income": 1})["unused"] == ["advert"]


def test_a_known_environment_gets_its_own_weights_and_baseline_but_is_no_parent(seasons):
    def pull(season):
        return (scores(seasons, {"season": season, "advert": 1}) - scores(seasons, {"season": season})).std()

    assert pull("s0") > pull("s1") + 0.15 > pull("s2") + 0.4
    assert pull("s2") < 0.15
    alone, explained = (seasons.explain("i0", {"season": "s0"} | more) for more in ({}, {"advert": 1}))
    assert (alone["parents"], alone["unused"], alone["score"]) == ([], [], explained["baseline"])
    assert alone["preference"]["hot"] > seasons.explain("i0", {"season": "s1"})["preference"]["hot"] + 0.5


@pytest.mark.parametrize(("pulls", "stable"), [((0.7, -0.7), False), ((0.7, 0.62, 0.66), True)])
def test_opposite_effects_are_unstable_and_slightly_different_ones_are_not(pulls, stable):
    data = Interactions.of(markets.seasonal_market(1, pulls, users=12_000), "season")
    edges = find_structure(WeightedInteractions(data), Run(torch.device("cpu"), 0)).user_edges
    assert (edges.present[1, 1], edges.stable[1, 1]) == (True, stable)


def test_three_events_a_user_are_enough_for_the_graph():
    assert discovered(dining_market(users=3000, items=3000, visits=3, seed=2), 0)[0] >= TRUE_EDGES


def tiered_market(seed, items, columns):
    """Each tier has favourites of its own, which no column of the items tells."""
    rng = np.random.default_rng(seed)
    tier, liking = rng.integers(3, size=1500), rng.normal(size=(3, items))
    users = pl.DataFrame({"tier": np.array(list("abc"))[tier]})
    table = pl.DataFrame({f"x{n}": rng.normal(size=items) for n in range(columns)})
    return markets.choose(users, table, liking[tier], 2, seed), liking


def test_random_item_columns_get_no_edge_though_the_items_are_few():
    found = [discovered(tiered_market(seed, 60, 4)[0], seed) for seed in range(5)]
    assert all(("tier", "taste") in from_users for from_users, _ in found)
    assert sum(len(from_users) - 1 + len(among_items) for from_users, among_items in found) <= 1


def test_taste_carries_an_effect_when_random_columns_could_explain_all_of_it():
    market, liking = tiered_market(0, 8, 4)
    recommender = served(trained(market))
    assert set(user_edges(recommender.graph())) == {("tier", "taste")}
    for tier, truth in zip("abc", liking, strict=True):
        assert np.corrcoef(scores(recommender, {"tier": tier}), truth)[0, 1] > 0.9


def test_support_is_lower_where_fewer_items_bear_an_edge_out():
    def support(items):
        rng = np.random.default_rng(1)
        wish, (size, unnamed) = rng.normal(size=3000), rng.normal(size=(2, items))
        utility = np.outer(wish, 0.3 * size + 0.5 * unnamed)
        market = markets.choose(pl.DataFrame({"wish": wish}), pl.DataFrame({"size": size}), utility, 4, 0)
        weighted = WeightedInteractions(Interactions.of(market))
        return find_structure(weighted, Run(torch.device("cpu"), 0)).user_edges.support[0, 0]

    assert support(40) < 0.9 < 0.99 < support(600)


def test_one_much_chosen_odd_item_makes_no_edge_between_item_features():
    rng = np.random.default_rng(0)
    flags = rng.random((2, 300)) < 0.02
    flags[:, 0] = True
    items = pl.DataFrame({"a": flags[0].astype(float), "b": flags[1].astype(float)})
    utility = np.zeros((1000, 300)) + 2.5 * (np.arange(300) == 0)
    market = markets.choose(pl.DataFrame({"x": rng.normal(size=1000)}), items, utility, 3, 0)
    assert discovered(market, 0)[1] == set()


@pytest.fixture(scope="module")
def town():
    """Users choose by distance, and rents rise to the east. With it comes a sample of the exposure."""
    rng = np.random.default_rng(0)
    homes, places, thrift = rng.random((2000, 2)), rng.random((300, 2)), rng.normal(size=2000)
    nearness, price = -8 * np.linalg.norm(homes[:, None] - places, axis=2), rng.normal(size=300)
    users = pl.DataFrame({"district": (4 * homes[:, 0]).astype(int).astype(str), "thrift": thrift})
    users = users.with_columns(bank=pl.Series(np.where(homes[:, 1] > 0.5, "north", "south")))
    items = pl.DataFrame({"rent": places[:, 0] + 0.1 * rng.normal(size=300), "price": price})
    market = markets.choose(users, items, nearness - 0.2 * np.outer(thrift, price), 2, 0)
    exposure = rng.multinomial(64, softmax(nearness, axis=1)) / 64
    in_order_of_ids = np.ix_(market.users["user_id"].arg_sort(), market.items["item_id"].arg_sort())
    return market, sparse.csr_array(exposure[in_order_of_ids].astype(np.float32))


@pytest.mark.parametrize("environment", [None, "bank"])
def test_given_exposure_a_feature_that_only_tells_where_users_live_gets_no_edge(town, environment):
    market, exposure = town
    data = Interactions.of(market, environment)
    assert ("district", "rent") in edges_of(data, 0)[0]
    exposed = replace(data, exposure=exposure).among(np.arange(data.user_count) % 10 > 0)
    assert edges_of(exposed, 0)[0] == {("thrift", "price")}


def test_a_barred_pair_gets_no_edge_and_leaves_the_others_alone(market):
    data = replace(Interactions.of(market), barred_edges=frozenset({("age", "cuisine")}))
    assert edges_of(data, 0)[0] == TRUE_EDGES - {("age", "cuisine")}


def test_the_sign_flip_test_keeps_its_level_when_a_third_of_the_samples_freedom_is_spent():
    rng = np.random.default_rng(0)
    draws = (torch.from_numpy(rng.normal(size=(60, 26))).split([20, 2, 4], 1) for _ in range(1000))
    p_values = [Conditioned(fixed, y, [slice(None)]).test(x)[0].p_value for fixed, y, x in draws]
    assert 0.002 < np.mean(np.array(p_values) < 0.01) < 0.02


def test_a_common_set_of_blanks_is_a_cause_and_any_other_has_the_average_effect():
    rng = np.random.default_rng(0)
    (age, salary), price, skips = rng.normal(size=(2, 1500)), rng.normal(size=100), rng.random(1500) < 0.3
    users = pl.DataFrame({"age": age, "salary": np.where(skips, np.nan, salary)}, nan_to_null=True)
    market = markets.choose(users, pl.DataFrame({"price": price}), -np.outer(skips, price), 4, 0)
    recommender = served(trained(market))
    assert set(user_edges(recommender.graph())) == {("left_blank", "price")}
    cheapest = f"i{price.argmin()}"
    explanation = recommender.explain(cheapest, {"age": 0.0})
    (parent,) = explanation["parents"]
    assert (parent["feature"], parent["value"], explanation["unused"]) == ("left_blank", "salary", ["age"])
    assert (
        1 < parent["contribution"] == pytest.approx(explanation["score"] - explanation["baseline"], abs=1e-5)
    )
    assert recommender.explain(cheapest, {"salary": 0.0})["parents"] == []
    assert recommender.explain(cheapest)["parents"] == []
    assert [encoding.name for encoding in recommender.user_encodings()] == ["age", "salary"]
    with pytest.raises(QueryError, match="no user feature 'left_blank'"):
        recommender.recommend({"left_blank": "salary"})

    table = pl.DataFrame(
        {"user_id": list("abcd"), "age": [0.0, 0, None, None], "salary": [0.0, None, 0, None]}
    )
    for users in (table, table.drop("salary")):
        singly = [
            recommender.recommend(row, k=1)["items"][0]["score"] for row in users.drop("user_id").to_dicts()
        ]
        assert Batch(recommender, Query(k=1)).recommend(users)["score"].to_list() == pytest.approx(
            singly, abs=1e-5
        )


def test_where_most_users_choose_the_same_items_scores_are_near_log_odds():
    rng = np.random.default_rng(0)
    wish, size, odds = rng.normal(size=3000), rng.normal(size=40), np.linspace(-3, 3, 40)
    who, what = np.nonzero(rng.random((3000, 40)) < expit(odds + 0.8 * np.outer(wish, size)))
    market = markets.choose(
        pl.DataFrame({"wish": wish}), pl.DataFrame({"size": size}), np.zeros((3000, 40)), 1, 0
    )
    events = pl.DataFrame([market.users["user_id"].gather(who), market.items["item_id"].gather(what)])
    recommender = served(trained(replace(market, events=events)))
    in_order_of_ids = market.items["item_id"].arg_sort().to_numpy()
    for value in (-1, 0, 1):
        miss = scores(recommender, {"wish": value}) - (odds + 0.8 * value * size)[in_order_of_ids]
        assert miss.std() < 0.5  # exact log-probabilities would miss by about 1
