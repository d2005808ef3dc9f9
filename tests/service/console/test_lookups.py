"""Searching for items, loading a stored user, and the state in the address."""

import re
import time

from playwright.sync_api import expect

from tests.service.console.markup import TITLE
from tests.service.console.steps import ask, button, copied_request


def found_item(page, item_id):
    """The results of the last search stay on the page while the next loads."""
    return page.locator(".found li", has=page.get_by_text(item_id, exact=True))


def test_any_item_is_found_added_and_explained_and_the_address_keeps_it(stocked, visit):
    page = visit()
    rows = [{"item_id": "a&b?", "features": {"name": TITLE}}, {"item_id": "r14", "hidden": True}]
    ask(page, "/items", items=rows)
    search = page.get_by_label("Find an item")
    page.get_by_role("spinbutton", name="age").fill("66")
    search.fill("A&B")
    button(page, f"Add {TITLE} to the history").click()
    for name, action, reason in (
        ("a&b?", f"Explain {TITLE}", "it is in the history"),
        ("r14", "Explain this id", "it is hidden"),  # the search finds r140 and others
    ):
        search.fill(name)
        button(page, action).click()
        expect(page.locator(".why .notice")).to_have_text(f"Not listed: {reason}.")
    search.fill("r7")
    found_item(page, "r7").get_by_text("Basket").click()
    page.wait_for_url(re.compile("basket=r7"))
    body = copied_request(page)[1]
    worst = ask(page, "/recommend", k=1000, **body)["items"][-1]
    search.fill(worst["item_id"])
    found_item(page, worst["item_id"]).get_by_text("Why?").click()
    page.wait_for_url(re.compile(f"item={worst['item_id']}$"))

    page.reload()
    expect(page.locator(".why .notice")).to_contain_text("below that of the list's last item")
    expect(page.locator(".why h2")).to_contain_text(worst["label"])
    expect(button(page, f"Remove {TITLE}")).to_be_visible()
    assert copied_request(page)[1] == body
    assert (body["features"]["age"], body["history"], body["basket"]) == (66, ["a&b?"], ["r7"])
    search.fill("garden")
    expect(page.locator(".found li")).to_have_count(6)
    button(page, "Explain this id").click()
    expect(page.locator(".why")).to_contain_text("There is no item 'garden'")
    expect(page.locator(".waterfall")).to_have_count(0)


def test_a_stored_user_is_loaded_and_edited_and_a_broken_address_is_passed_over(stocked, visit, market):
    page = visit("/#try?features=%7Bbroken&popularity=x&history=")
    page.get_by_label("A stored user's id").fill("u3")
    button(page, "Load").click()
    events, age = market.events.filter(user_id="u3").height, page.get_by_role("spinbutton", name="age")
    expect(page.locator(".card.user")).to_contain_text(f"{events} stored events")
    expect(age).to_have_value(f"{market.users.filter(user_id='u3')['age'][0]:g}")
    age.fill("")
    items = ask(page, "/recommend", user_id="u3", features={"age": None})["items"]
    expect(page.locator(".ranking .title")).to_have_text([item["label"] for item in items])
    assert copied_request(page)[1] == {"user_id": "u3", "features": {"age": None}}
    page.goto(f"/#try?user=u3&item={market.events.filter(user_id='u3')['item_id'][0]}")
    expect(page.locator(".why .notice")).to_have_text("Not listed: it is among this user's stored events.")
    page.goto("/#try?user=nobody")
    expect(page.locator(".card.user")).to_contain_text("Nobody is stored under this id")


def test_a_link_followed_just_after_an_edit_is_not_written_over(stocked, visit):
    page = visit("/#try?user=u3")
    expect(page.locator(".card.user")).to_contain_text("stored events")
    page.clock.install()
    page.clock.pause_at(time.time() + 60)
    page.get_by_role("spinbutton", name="age").fill("40")
    page.clock.run_for(200)
    # A busy browser tells the page of a new address only after a timer that was already due.
    page.evaluate("history.pushState(null, '', '#try?user=nobody')")
    page.clock.run_for(1000)
    page.evaluate("dispatchEvent(new Event('hashchange'))")
    page.clock.resume()
    expect(page.locator(".card.user")).to_contain_text("Nobody is stored under this id")


def test_the_api_reference_takes_its_examples_from_the_model_once_it_has_a_key(stocked, visit):
    page = visit("/docs", api_key="secret")
    page.locator(".opblock-summary-path[data-path='/recommend']").click()
    example = page.locator(".opblock-section-request-body")
    expect(example).to_contain_text('"features": {}')
    button(page, "Try it out").click()
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("unauthorized")
    page.locator(".auth-wrapper .authorize").click()
    page.locator(".modal-ux input").first.fill("secret")
    page.keyboard.press("Enter")
    expect(example).to_contain_text("has_car")
    button(page, "Try it out").click()
    expect(example.locator("textarea")).to_have_value(re.compile("has_car"))
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("recommendation_id")


def test_a_list_has_reasons_and_shows_fatigue_and_relevance_as_parents(stocked, visit):
    page = visit("/#try?item=r1")
    expect(page.locator(".ranking .reason")).to_have_count(10)
    button(page, "Pass over").click()
    expect(page.locator(".waterfall tr", has_text="fatigue").locator(".figure.lowers")).to_be_visible()
    page.get_by_label("Recipe").select_option("rerank")
    for item in ("r100", "r101"):
        page.get_by_label("Find an item").fill(item)
        found_item(page, item).get_by_text("Result").click()
    page.get_by_label("Relevance of").last.fill("50")
    expect(page.locator(".ranking li")).to_have_count(2)
    expect(page.locator(".ranking li").first).to_contain_text("relevance +50.00")
