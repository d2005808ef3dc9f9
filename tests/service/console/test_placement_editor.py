"""The Placements view, in Chromium."""

from datetime import datetime

from playwright.sync_api import expect

from tests.service.console.markup import TITLE
from tests.service.console.steps import ask, button, go_to


def stored(page, name="home"):
    placement = page.request.get(f"/placements/{name}").json()
    return {"defaults": placement["defaults"], "rules": placement["rules"]}


def labels(page, **request):
    return [item["label"] for item in ask(page, "/recommend", **request)["items"]]


def test_a_campaign_is_made_previewed_for_a_user_and_a_date_and_saved(stocked, visit):
    page = visit("/#placements")
    ask(page, "/items", items=[{"item_id": "new", "features": {"name": TITLE, "price": 10}}])
    page.get_by_label("Name of a new placement").fill("home")
    button(page, "Add a placement").click()
    present, proposed = (page.get_by_role("region", name=name) for name in ("As saved", "With your changes"))
    always = page.get_by_role("region", name="Always")
    always.get_by_label("Items", exact=True).fill("4")
    button(always, "Add a filter").click()
    always.get_by_label("Column").select_option("price")
    expect(proposed).to_contain_text("give price a value")
    expect(button(page, "Save")).to_be_disabled()
    always.get_by_label("Value of price").fill("60")

    button(page, "Add a rule").click()
    page.get_by_label("Name of the rule").fill("Spring")
    rule = page.get_by_role("region", name="Spring")
    rule.get_by_label("From").press_sequentially("0301")
    page.get_by_label("Name of the rule").click()
    expect(proposed).to_contain_text("Spring: fill in both the date and the hour")
    rule.get_by_label("From").fill("2127-03-01T09:30")
    button(rule, "Add a boost").click()
    rule.get_by_label("Column").select_option("cuisine")
    rule.get_by_label("Value of cuisine").fill("sushi")
    page.keyboard.press("Enter")
    button(rule, "Pin an item").click()
    rule.get_by_label("Find an item to pin").fill("new")
    button(rule, f"Pin {TITLE}").click()
    go_to(page, "Graph")
    go_to(page, "Placements")

    page.get_by_label("User", exact=True).fill("u3")
    cheap = {"price": {"lte": 60}}
    expect(present.locator(".title")).to_have_text(labels(page, user_id="u3"))
    expect(proposed.locator(".title")).to_have_text(labels(page, user_id="u3", k=4, filter=cheap))
    page.get_by_label("When").fill("2127-03-02T12:00")
    expect(proposed).to_contain_text("In force: Spring")
    expect(proposed.locator("li").first).to_contain_text(TITLE)
    expect(proposed.locator("li").first.locator(".tag")).to_have_text("pinned")
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    button(page, "Save").click()
    expect(present).to_contain_text("In force: Spring")
    settings = stored(page)
    assert (
        datetime.fromisoformat(settings["rules"][0].pop("from")) == datetime(2127, 3, 1, 9, 30).astimezone()
    )
    boost = [{"filter": {"cuisine": {"in": ["sushi"]}}, "by": 0.7}]
    spring = {"name": "Spring", "boost": boost, "pin": [{"item_id": "new", "rank": 1}]}
    assert settings == {"defaults": {"k": 4, "filter": cheap}, "rules": [spring]}
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("No placements yet")).to_be_visible()


def test_an_editor_cannot_overwrite_another_unawares_and_keeps_what_the_form_does_not_show(stocked, visit):
    either = [{"cuisine": {"eq": "sushi"}}, {"price": {"gte": 10, "lte": 50}}]
    defaults = {"filter": either, "fields": ["price"], "max_per": {"cuisine": 3}}
    settings = {"defaults": defaults, "rules": [{"from": "2027-03-01", "until": 1_900_000_000}]}
    page = visit("/#placements")
    page.request.put("/placements/home", data=settings)
    page.reload()
    items = page.get_by_label("Items", exact=True)
    items.fill("3")
    page.request.put("/placements/home", data={"defaults": {"k": 7}})
    button(page, "Save").click()
    expect(page.get_by_text("Someone else has saved this placement")).to_be_visible()
    assert stored(page)["defaults"] == {"k": 7}
    button(page, "Keep mine").click()
    button(page.get_by_role("dialog"), "Overwrite").click()
    expect(page.get_by_text("unsaved")).to_have_count(0)
    assert stored(page) == settings | {"defaults": defaults | {"k": 3}}

    items.fill("5")
    button(page, "Start an experiment").click()
    button(page.get_by_role("dialog"), "Start").click()
    expect(page.locator(".experiment h3")).to_have_text("1. Other settings in home for 50% of users")
    assert page.request.get("/experiments/1").json()["settings"]["defaults"]["k"] == 5
    assert stored(page)["defaults"]["k"] == 3
    go_to(page, "Placements")
    button(page, "Discard changes").click()
    expect(items).to_have_value("3")
    page.get_by_role("link", name="Results").click()
    button(page, "Open these settings in the editor").click()
    expect(items).to_have_value("5")
