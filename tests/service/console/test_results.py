"""The Results view, in Chromium."""

import time

from playwright.sync_api import expect
from sqlalchemy import insert, update

from causpref_service.storage import tables
from causpref_service.storage.conversions import ListGroup, add_values, convert_lists, write_served
from causpref_service.storage.experiments import Assignment, Enrolment, enrol
from causpref_service.transfer import add_checkpoint
from tests.service.calls import do
from tests.service.console.markup import VALUE
from tests.service.console.steps import button


def users_of(experiment, control, treated):
    numbers = range(control + treated)
    return [(Assignment(experiment, n, n >= control), Enrolment(f"guest{n}", 0)) for n in numbers]


def start(page, treatment, question):
    page.get_by_label("Treatment").select_option(treatment)
    page.get_by_label("Percent of users").fill("50")
    button(page, "Start an experiment").click()
    expect(page.get_by_role("dialog")).to_contain_text(question)
    button(page.get_by_role("dialog"), "Start").click()
    expect(page.locator(".experiment .tag.active")).to_have_text("running")


def test_a_home_that_retrains_nightly_has_totals_gaps_and_steady_colours(stocked, visit, one_day):
    today = int(time.time() // 86_400)
    nights = [ListGroup(today - ago, str(20 - ago), "home") for ago in range(1, 10) if ago != 4]
    live = ListGroup(today, "1", VALUE)
    with stocked.database.writing() as connection:
        write_served(connection, "another", dict.fromkeys([*nights, live], 100))
        convert_lists(connection, [(group, str(n)) for group in [*nights, live] for n in range(5)])
        add_values(connection, dict.fromkeys(nights, 250.5))
    page = visit("/#results")

    def row(table, number):
        return (
            page.get_by_role("region", name=f"Lists by {table}").locator("tbody tr").nth(number).locator("td")
        )

    expect(row("placement", 0)).to_have_text(["home", "800", "40", "5.00%", "2,004.00"])
    expect(row("placement", 2)).to_have_text(["All", "900", "45", "5.00%", "2,004.00"])
    expect(row("day", 4)).to_contain_text(["no lists", "–"])
    expect(page.locator(".plot .series.all line")).to_have_count(
        7
    )  # of nine between ten days, less the gap's two
    expect(page.locator(".plot .series:not(.all) circle")).to_have_count(9)
    expect(page.locator(".series-key .tag").nth(1)).to_have_text("Version 1, live")
    colour = page.locator(".series-key .tag", has_text="Version 18").evaluate(
        "it => getComputedStyle(it).color"
    )
    page.get_by_label("Placement", exact=True).select_option("home")
    page.get_by_label("Period").select_option("7")
    page.get_by_label("Measure").select_option("value")
    expect(page.locator(".plot .series.all circle")).to_have_count(5)
    expect(page.locator(".series-key .tag", has_text="Version 18")).to_have_css("color", colour)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_refused_version_and_a_holdout_are_started_read_and_stopped(stocked, visit, checkpoint):
    add_checkpoint(stocked, checkpoint)
    refusal = update(tables.versions).values(gate_passed=False, gate_reason="It lost.")
    do(stocked, lambda connection: connection.execute(refusal))
    page = visit("/#results")
    expect(page.get_by_text("No lists in this period")).to_be_visible()
    start(page, "Version 2 (refused)", "The gate refused version 2. It lost.")
    users = users_of(1, 1000, 800)
    do(stocked, enrol, dict(users), converted=False)
    do(stocked, enrol, dict(users[999:1400]), converted=True)
    page.reload()
    experiment = page.get_by_role("article", name="Experiment 1")
    expect(experiment.locator(".tag")).to_have_text(["running", "better"])
    expect(experiment).to_contain_text("Lift ×500, at least")
    expect(experiment.locator(".notice")).to_contain_text("44.4% of the users instead of 50.0%")
    bar, zero, dot = (experiment.locator(part).bounding_box() for part in (".range", ".zero", "circle"))
    assert zero["x"] + 10 < bar["x"] < dot["x"] - 10 < bar["x"] + bar["width"] - 30
    button(page, "Stop experiment 1").click()
    button(page.get_by_role("dialog"), "Stop").click()
    expect(experiment.locator(".tag")).to_have_text(["stopped", "better"])

    start(page, "Holdout: all lists", "Give 50% of users no lists?")
    users = users_of(2, 500, 500)
    do(stocked, enrol, dict(users), converted=False)
    orders = [
        {"user_id": user.user_id, "item_id": "r1", "timestamp": 1, "value": 10} for _, user in users[300:550]
    ]
    do(stocked, lambda connection: connection.execute(insert(tables.events), orders))
    page.reload()
    holdout = page.get_by_role("article", name="Experiment 2")
    expect(holdout.locator(".tag")).to_have_text(["running", "lists help"])
    expect(holdout).to_contain_text("Value that the lists add for each user +3.00")
    expect(holdout).to_contain_text("Active users that the lists add +300.0%")
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
