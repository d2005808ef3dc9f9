"""The Results view, in Chromium."""

import time

from playwright.sync_api import expect

from causpref_service.storage.conversions import ListGroup, convert_lists, write_served
from causpref_service.storage.experiments import Assignment, Enrolment, enrol
from causpref_service.transfer import add_checkpoint
from tests.service.console.markup import VALUE
from tests.service.console.steps import button


def test_an_experiment_is_started_read_and_stopped_beside_the_rates(stocked, visit, checkpoint, one_day):
    page = visit("/#results")
    expect(page.get_by_text("No lists in this period")).to_be_visible()
    expect(page.get_by_text("An experiment needs two versions")).to_be_visible()
    add_checkpoint(stocked, checkpoint)
    page.reload()
    page.get_by_label("Percent of users").fill("50")
    button(page, "Start an experiment").click()
    expect(page.get_by_role("dialog")).to_contain_text("Give 50% of users to version 2?")
    button(page.get_by_role("dialog"), "Start").click()
    experiment = page.get_by_role("article", name="Experiment 1")
    expect(experiment.locator(".tag")).to_have_text(["running", "undecided"])

    today = int(time.time() // 86_400)
    places = (("1", "home"), ("1", VALUE), ("2", "home"))
    groups = [ListGroup(today - ago, *place) for ago in range(10) for place in places]
    users = [Assignment(1, n, n >= 1000) for n in range(1800)]
    with stocked.database.writing() as connection:
        write_served(connection, "another", dict.fromkeys(groups, 100))
        converted = [(g, str(n)) for g in groups for n in range(12 // int(g.version) + g.day % 2)]
        convert_lists(connection, converted)
        enrol(connection, dict.fromkeys(users, Enrolment("ann", 0)), converted=False)
        enrol(connection, dict.fromkeys(users[700:1080], Enrolment("ann", 0)), converted=True)
    page.reload()
    expect(experiment.locator(".tag")).to_have_text(["running", "worse"])
    expect(experiment).to_contain_text("Lift −66.7%")
    expect(experiment.locator(".notice")).to_contain_text("44.4% of the users instead of 50.0%")
    bar, zero = (experiment.locator(part).bounding_box() for part in (".range", ".zero"))
    assert bar["x"] + bar["width"] < zero["x"]
    expect(page.locator(".plot circle")).to_have_count(20)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("Placement", exact=True).select_option(VALUE)
    expect(page.locator(".conversions td")).to_have_text(["1", VALUE, "1,000", "125", "12.50%"])
    page.get_by_label("Period").select_option("7")
    expect(page.locator(".plot circle")).to_have_count(7)

    button(page, "Stop experiment 1").click()
    button(page.get_by_role("dialog"), "Stop").click()
    expect(experiment.locator(".tag")).to_have_text(["stopped", "worse"])
    expect(button(page, "Start an experiment")).to_be_visible()
