"""Short ways to say what most console tests do."""

import json
import shlex

from playwright.sync_api import expect

VIEWS = {
    "Try a user": ".outcomes",
    "Placements": ".placement-names",
    "Graph": ".edge",
    "Models": ".versions",
    "Drift": ".feature",
}


def ask(page, path, **body):
    return page.request.post(path, data=body).json()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def go_to(page, view):
    page.get_by_role("link", name=view, exact=True).click()
    expect(page.locator(VIEWS[view]).first).to_be_attached()


def copied_request(page):
    button(page, "Copy as curl").click()
    expect(page.locator(".command")).to_contain_text("Copied")
    words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    return words, json.loads(words[-1])


def two_places(number, sign=""):
    return f"{number:{sign}.2f}".replace("-", "−")


def printed(page):
    """The waterfall's figures, in hundredths."""
    figures = page.locator(".waterfall .figure").all_inner_texts()
    return [round(100 * float(figure.replace("−", "-"))) for figure in figures]


def amend(page, path, change):
    """From now on the page sees the server's reply to `path` as `change` leaves it."""

    def answer(route):
        reply = route.fetch().json()
        change(reply)
        route.fulfill(json=reply)

    page.route(f"**/{path}", answer)
