"""Distance, matches, baskets and trend in the console, and the columns that no menu can hold."""

import pytest
from playwright.sync_api import expect

from tests.service.console.steps import button, copied_request, go_to, printed

AREAS = [f"area {n}" for n in range(5000)]
FEATURES = [
    {"name": "language", "type": "category", "values": ["en", "pt"]},
    {"name": "lat", "type": "number", "axis": "latitude", "minimum": 30, "median": 38.7223, "maximum": 60},
    {"name": "lon", "type": "number", "axis": "longitude", "minimum": -20, "median": -9.1393, "maximum": 30},
    {"name": "area", "type": "category", "values": AREAS},
    {"name": "haunts", "type": "list", "values": AREAS},
    {"name": "bio", "type": "text", "values": ["noodles", "wine"]},
    {"name": "embedding", "type": "vector"},
]
EDGES = [
    ("location", "location", "distance"),
    ("language", "menu_language", "effect"),
    ("language", "menu_language", "match"),
    ("embedding", "taste", "effect"),
    ("language", "votes", "vote"),
]


def parent(kind, feature, value, via, **more):
    via = [{"feature": name, "value": held} for name, held in via.items()]
    return {"kind": kind, "feature": feature, "value": value, "contribution": 0.104, "via": via, **more}


@pytest.fixture
def page(visit, checkpoint, recommender):
    """The console of a model with every term, whose figures all round down."""
    events = [{"item_id": "i2", "label": "Spaghetti", "contribution": 0.104}]
    parents = [
        parent("feature", "location", [38.7223, -9.1393], {"distance_km": 0.4}),
        parent("feature", "language", "pt", {"menu_language": "pt"}),
        parent("history", "history", 9, {"times_chosen": 3, "km_from_chosen": 1.2}, events=events),
        parent("basket", "basket", 1, {}, events=events),
        parent("pledge", "pledge", 2, {"votes": 7}, events=[], contribution=-0.001),
    ]
    item = {"item_id": "i1", "label": "Sauce", "score": 1.416, "parents": parents}
    edges = [
        {
            "source": f"user.{a}",
            "target": f"item.{b}",
            "relation": how,
            "strength": 1,
            "support": 1,
            "stable": True,
        }
        for a, b, how in EDGES
    ]
    ids = dict.fromkeys(edge[end] for edge in edges for end in ("source", "target"))
    wording = recommender.graph()["wording"]  # with that of a term which the scripts cannot know
    wording["parents"]["pledge"] = {"subject": "Their pledges", "unit": "promise"}
    wording["vias"]["votes"] = {"label": "backed {value}", "unit": "times"}
    wording["relations"]["vote"] = {"sign": "V", "legend": "who voted for it"}
    replies = {
        "graph": {
            "wording": wording,
            "edges": edges,
            "nodes": [{"id": n, "side": n[:4], "feature": n[5:], "used": True} for n in ids],
        },
        "schema": {"user_features": FEATURES},
        "recommend": {"items": [item], "warnings": []},
        "explain": item
        | {"rank": 1, "baseline": 1, "baseline_parts": {"item": 0.25, "trend": 0.75, "environment": 0}}
        | {"unused": [], "what_if": {"rank": 2, "score": 1}},
    }
    page = visit("/#models", model=checkpoint)
    for path, reply in replies.items():
        reply |= {"model_version": "1", "environment": None}
        page.route(f"**/{path}", lambda route, _, reply=reply: route.fulfill(json=reply))
    page.reload()
    go_to(page, "Try a user")
    return page


def test_every_term_has_its_step_and_its_edge_and_the_printed_steps_add_up(page):
    expect(page.locator(".waterfall th")).to_contain_text(
        [
            "Item",
            "trend",
            "Baseline",
            "location 0.4 km away",
            "language pt",
            "history 9 items",
            "basket 1 item",
            "pledge 2 promises",
        ]
    )
    item, trend, baseline, *steps, score = printed(page)
    assert (item, trend, baseline, sorted(steps), score) == (25, 75, 100, [0, 10, 10, 11, 11], 142)
    expect(page.locator(".waterfall tr", has_text="pledge").locator(".figure")).to_have_text("0.00")
    expect(page.locator(".why .footnote")).to_have_text(
        [
            "From the history: chosen 3 times before; 1.2 km from a place chosen before; Spaghetti +0.10.",
            "From the basket: Spaghetti +0.10.",
            "From the pledge: backed 7 times.",
        ]
    )
    go_to(page, "Graph")
    expect(page.locator(".edge.distance.raises .sign")).to_have_text("km")
    expect(page.locator(".edge.match.raises .sign")).to_have_text("=")
    expect(page.locator(".edge.vote .sign")).to_have_text("V")
    expect(page.locator(".legend")).to_contain_text("vote: who voted for it")
    expect(page.locator(".node.item", has_text="location")).to_have_text("location 0.4 km")
    assert len({line.get_attribute("d") for line in page.locator(".edge .line").all()}) == len(EDGES)


def test_text_vectors_and_thousands_of_values_are_typed(page):
    assert page.locator(".user option").count() < 200
    expect(page.locator(".field.unused label")).to_have_text(["area", "haunts", "bio"])
    page.get_by_label("area", exact=True).fill("4999")
    expect(page.locator(".field.category option[value='area 4999']")).to_be_attached()
    typed = {"area": "area 4999", "language": "never seen", "bio": "I like noodles"}
    for name, text in (typed | {"embedding": "[0.5, x]"}).items():
        page.get_by_label(name, exact=True).fill(text)
    expect(page.get_by_text("Only numbers")).to_be_visible()
    page.get_by_label("embedding", exact=True).fill("[0.5, -2]")
    page.get_by_label("haunts", exact=True).fill("area 77")
    page.keyboard.press("Enter")
    button(page, "Add to basket").click()
    others = {"lat": 38.7223, "lon": -9.1393, "embedding": [0.5, -2], "haunts": ["area 1", "area 77"]}
    assert copied_request(page)[1] == {"features": typed | others, "basket": ["i1"]}
