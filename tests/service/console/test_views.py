"""Each view, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from causpref_service import registry
from causpref_service.results import experiments
from causpref_service.storage import jobs
from causpref_service.transfer import add_checkpoint
from tests.service.calls import STRONG
from tests.service.console.markup import FEATURE, TITLE, VALUE
from tests.service.console.steps import amend, ask, button, copied_request, go_to, printed, two_places


def test_the_list_follows_the_form_and_the_waterfall_is_the_explanation(stocked, visit):
    page = visit()
    button(page, "Clear").click()
    expect(page.locator(".ranking li").first).to_contain_text("on its general appeal")
    page.get_by_role("spinbutton", name="age").fill("66")
    page.get_by_label("has_car", exact=True).select_option("yes")
    features = {"age": 66, "has_car": "yes"}
    items = ask(page, "/recommend", features=features)["items"]
    expect(page.locator(".ranking .score")).to_have_text([two_places(item["score"]) for item in items])
    expect(page.locator(".ranking .title")).to_have_text([item["label"] for item in items])
    expect(page.locator(".ranking li").first).to_contain_text(items[0]["parents"][0]["feature"])

    page.locator(".ranking button").nth(3).click()
    why = ask(page, "/explain", features=features, item_id=items[3]["item_id"], what_if={"has_car": "no"})
    expect(page.locator(".why header")).to_contain_text("Rank 4")
    exact = [why["baseline"], *(parent["contribution"] for parent in why["parents"]), why["score"]]
    assert printed(page) == pytest.approx([100 * figure for figure in exact], abs=1)
    page.get_by_label("What if").select_option("has_car")
    expect(page.locator(".outcomes th[scope=row]")).to_have_text(["no", "yes", "not known"])
    expect(page.locator(".rank-then").first).to_have_text(str(why["what_if"]["rank"]))

    expect(page.locator(".outcomes th[scope=col]").last).to_have_text("Change in score")

    button(page, "Add to history").click()
    expect(page.locator(".why")).to_be_focused()
    expect(page.locator(".waterfall")).to_contain_text("history 1 item")
    words, body = copied_request(page)
    assert words[2] == f"{page.url.partition('#')[0]}recommend"
    assert body == {"features": features, "history": [items[3]["item_id"]]}


def test_the_item_explained_stays_while_a_value_is_typed(stocked, visit):
    page = visit()
    expect(page.locator(".outcomes")).to_be_visible()
    first = page.locator(".ranking .title").first.inner_text()
    page.get_by_role("spinbutton", name="dining_spend").fill("1")
    expect(page.locator(".waterfall")).to_contain_text(re.compile(r"dining_spend 1\D"))
    expect(page.locator(".ranking .title").first).not_to_have_text(first)
    expect(page.locator(".why h2")).to_contain_text(first)


def test_the_graph_marks_the_unused_and_lights_the_chosen_items_paths(stocked, visit, recommender):
    page, graph = visit(), recommender.graph()
    button(page, "Clear").click()
    page.get_by_role("spinbutton", name="dining_spend").fill("300")
    expect(page.locator(".waterfall tr")).to_have_count(3)
    go_to(page, "Graph")
    expect(page.locator(".edge")).to_have_count(len(graph["edges"]))
    expect(page.locator(".edge:not(.faded) title")).to_have_text(
        [re.compile(r"dining_spend → price: [\d.]+ · \d+%")]
    )
    expect(page.locator(".chip.unused")).to_have_text([n["feature"] for n in graph["nodes"] if not n["used"]])
    users, items = (
        [node.bounding_box()["x"] for node in page.locator(f".node.{side}").all()]
        for side in ("user", "item")
    )
    assert max(users) < min(items)
    button(page, "age").click()
    expect(page.get_by_role("region", name="Edges", exact=True).locator("td:first-child")).to_have_text(
        ["age → cuisine"]
    )


def test_forty_features_do_not_overlap_and_an_unstable_edge_is_marked(stocked, visit):
    names = [f"user.u{n}" for n in range(28)] + [f"item.i{n}" for n in range(12)]
    nodes = [{"id": n, "side": n[:4], "feature": n[5:], "type": "number", "used": True} for n in names]
    pairs = [(f"user.u{n % 28}", f"item.i{n * 5 % 12}") for n in range(50)] + [("item.i0", "item.i7")]
    edges = [
        {
            "source": a,
            "target": b,
            "strength": 1,
            "support": None,
            "stable": a != "item.i0",
            "relation": "effect",
        }
        for a, b in pairs
    ]
    page = visit("/#graph")
    amend(page, "graph", lambda graph: graph.update(environment="city", nodes=nodes, edges=edges))
    page.reload()
    expect(page.locator(".node")).to_have_count(40)
    boxes = page.locator(".node").evaluate_all(
        "nodes => nodes.map(node => node.getBoundingClientRect().toJSON())"
    )
    assert not any(
        a is not b and a["x"] == b["x"] and a["top"] <= b["top"] < a["bottom"] for a in boxes for b in boxes
    )
    expect(page.locator(".edge.unstable .line")).to_have_css("stroke-dasharray", "7px, 5px")
    expect(page.get_by_role("row").filter(has_text="unstable")).to_contain_text("i0 → i7")
    page.unroute_all(behavior="ignoreErrors")


def test_versions_are_compared_promoted_and_rolled_back(stocked, visit, awkward_checkpoint):
    add_checkpoint(stocked, awkward_checkpoint)
    page = visit("/#models")
    changes, roll_back = page.locator(".changes li"), page.get_by_role("button", name="Roll back to")
    expect(changes.filter(has_text="lost").filter(has_text="has_car → parking")).to_have_count(1)
    expect(changes.filter(has_text="gained").filter(has_text=f"{FEATURE} → parking")).to_have_count(1)
    expect(changes.filter(has_text="dining_spend → price")).to_have_count(0)

    expect(roll_back).to_have_count(0)
    button(page, "Promote version 2").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert page.request.get("/models").json()["live"] == "1"
    button(page, "Promote version 2").click()
    button(page.get_by_role("dialog"), "Promote").click()
    expect(page.get_by_role("banner")).to_contain_text("Serving version 2")
    expect(page.get_by_role("region", name="Versions")).to_be_focused()
    roll_back.click()
    expect(page.get_by_role("dialog")).to_contain_text("from version 2 to version 1")
    button(page.get_by_role("dialog"), "Roll back").click()
    expect(page.get_by_role("banner")).to_contain_text("Serving version 1")
    expect(roll_back).to_have_count(0)
    button(page, "Lift the hold").click()
    button(page.get_by_role("dialog"), "Lift").click()
    expect(page.get_by_text("Automatic promotion is held")).to_have_count(0)
    listing = page.request.get("/models").json()
    assert (listing["live"], listing["promotion_held"]) == ("1", False)


def test_two_operators_who_confirm_a_rollback_go_back_one_version(stocked, visit, checkpoint):
    for version in "23":
        add_checkpoint(stocked, checkpoint)
        registry.promote(stocked, version)
    page = visit("/#models")
    page.get_by_role("button", name="Roll back").click()
    assert ask(page, "/models/rollback", **{"from": "3"})["model_version"] == "2"
    button(page.get_by_role("dialog"), "Roll back").click()
    expect(page.get_by_role("alert")).to_contain_text("Version 3 is not live, so nothing has changed")
    expect(button(page, "Roll back to version 1")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_visible()
    registry.promote(stocked, "3")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_version_validated_among_shown_items_is_set_beside_click_rates(stocked, visit):
    def among_shown(listing):
        listing["models"][0]["metrics"]["validation"] = STRONG | {"among_shown": True}

    page = visit("/#models")
    expect(page.locator(".versions")).to_contain_text("a popularity list: ")
    amend(page, "models", among_shown)
    page.reload()
    expect(page.locator(".versions")).to_contain_text("click rates, among the items shown: 0.3")
    page.unroute_all(behavior="ignoreErrors")


def test_versions_and_jobs_say_what_answers_now(stocked, visit, checkpoint):
    for version, passed in (("2", True), ("3", False)):
        add_checkpoint(stocked, checkpoint)
        gate = {"passed": passed, "reason": "So it was measured."}
        outcome = {
            "model_version": version,
            "gate": gate,
            "promoted": passed,
            "message": "Version 2 is live.",
        }
        with stocked.database.writing() as connection:
            jobs.enqueue(connection, {})
            jobs.succeed(connection, jobs.claim(connection, 60), outcome)
    registry.promote(stocked, "2")
    next(stocked.models.glob("2-*/weights.safetensors")).write_bytes(b"damaged")
    page = visit("/#models")
    expect(page.locator(".versions th .tag")).to_have_text(["will not load", "still answering"])
    expect(page.get_by_text("will not load, so version 1 answers")).to_be_visible()
    expect(page.locator(".jobs .tag")).to_have_text(["refused", "succeeded"])
    expect(page.locator(".jobs li").first).to_contain_text("default preset · seed 0")
    expect(page.locator(".jobs li").last).to_contain_text("Made version 2, which will not load.")
    ask(page, "/models/rollback")
    expect(page.locator(".jobs li").last).to_contain_text("went live then and is not live now")


def test_a_running_experiment_is_named_wherever_it_matters_to_the_registry(stocked, visit, checkpoint):
    add_checkpoint(stocked, checkpoint)
    registry.promote(stocked, "2")
    add_checkpoint(stocked, checkpoint)
    message = "Version 3 is registered but not live: automatic promotion waits while an experiment runs."
    outcome = {
        "model_version": "3",
        "gate": {"passed": True, "reason": ""},
        "promoted": False,
        "message": message,
    }
    with stocked.database.writing() as connection:
        jobs.enqueue(connection, {})
        jobs.succeed(connection, jobs.claim(connection, 60), outcome)
    experiments.start(stocked, experiments.Treatment(version="1"), 0.2)
    page = visit("/#models")
    expect(page.locator(".notice")).to_contain_text("Experiment 1 gives 20% of users version 1")
    expect(page.locator(".jobs li")).to_contain_text(message)
    for name in ("Promote version 3", "Roll back to version 1"):
        button(page, name).click()
        expect(page.get_by_role("dialog")).to_contain_text("This ends experiment 1")
        button(page.get_by_role("dialog"), "Cancel").click()


def test_a_job_is_started_watched_and_cancelled(stocked, visit):
    page = visit("/#models")
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    page.get_by_label("Seed").fill("7")
    page.get_by_label("Promote if it passes").uncheck()
    button(page, "Start a job").dblclick(delay=150)
    expect(page.locator(".jobs")).to_contain_text("Waiting for a worker")
    with stocked.database.writing() as connection:  # as a worker would
        assert jobs.find_job(connection, "1").request == {"seed": 7, "promote": False}
        jobs.report(connection, jobs.claim(connection, 60), "refitting", 0.7)
    expect(page.locator(".jobs")).to_contain_text("refitting, 70%")
    button(page, "Cancel job 1").click()
    expect(page.locator(".jobs .tag")).to_have_text(["cancelled"])
    expect(page.locator(".jobs")).to_contain_text("preset as before · seed 7")
    expect(page.get_by_role("region", name="Retrain from the database")).to_be_focused()


def test_drift_names_the_shifted_feature_and_ignores_the_consoles_own_requests(stocked, visit):
    page = visit()
    expect(page.locator(".outcomes")).to_be_visible()
    go_to(page, "Drift")
    expect(page.locator(".finding h2")).to_have_text("No requests yet")
    page.evaluate(
        """async () => {
            const body = JSON.stringify({ features: { age: 72, phone: "harmony" } });
            const request = { method: "POST", headers: { "Content-Type": "application/json" }, body };
            await Promise.all(Array.from({ length: 105 }, () => fetch("recommend", request)));
        }"""
    )
    go_to(page, "Graph")
    go_to(page, "Drift")
    expect(page.locator(".finding h2")).to_contain_text("Drift in age")
    expect(page.get_by_role("region", name="age").locator(".tag")).to_have_text(["parent", "drifted"])
    expect(page.get_by_role("region", name="phone").locator(".tag")).to_have_text(["unused", "drifted"])
    expect(page.get_by_role("region", name="phone")).to_contain_text("Unseen100% was 0%")


def test_drift_names_both_a_shift_and_a_parent_left_out_and_shows_ranges_whole(stocked, visit, market):
    def lengthen(report):
        for feature in report["features"]:
            feature["bins"][0]["label"] = "-122.41937 to < -122.40512" if feature["type"] == "number" else "a"

    page = visit("/#drift")
    for features in market.users.drop("user_id", "dining_spend").head(105).to_dicts():
        ask(page, "/recommend", features=features | {"age": 72}, k=1)
    amend(page, "drift", lengthen)
    page.reload()
    expect(page.locator(".finding h2")).to_have_text("Drift in age. Requests leave out dining_spend")
    assert page.locator(".ranges th").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.get_by_role("region", name="dining_spend").locator(".tag")).to_have_text(
        ["parent", "missing"]
    )


def test_a_phone_shows_ranks_and_nodes_whole_and_opens_the_graph_at_its_top(stocked, visit):
    def lengthen(why):
        why["parents"][0]["via"][0]["value"] = "Penguin Random House"
        if why["what_if"]:
            why["what_if"]["rank"] = 212_345

    page = visit("/#models", width=360)
    amend(page, "explain", lengthen)
    go_to(page, "Try a user")
    expect(page.locator(".rank-then").first).to_have_text("212,345")
    expect(page.locator(".node", has_text="Penguin")).to_be_visible()
    cut = page.locator(".rank-then, .node, .node > *").evaluate_all(
        """all => all.filter(it => it.scrollWidth > it.clientWidth || it.scrollHeight > it.clientHeight + 1)
                     .map(it => it.textContent)"""
    )
    assert cut == []
    page.get_by_role("link", name="Whole graph").click()
    expect(page.get_by_role("heading", name="The graph is the model")).to_be_in_viewport()
    page.unroute_all(behavior="ignoreErrors")


def test_markup_stays_text_and_every_view_fits_a_phone(home, visit, awkward_checkpoint):
    add_checkpoint(home, awkward_checkpoint)
    page = visit(width=360)
    expect(page.locator(".ranking .title").first).to_have_text(TITLE)
    page.get_by_label(FEATURE, exact=True).select_option(VALUE)
    page.get_by_label("tags", exact=True).select_option("yes")
    expect(page.locator(".waterfall")).to_contain_text(f"{FEATURE} {VALUE}")
    features = copied_request(page)[1]["features"]
    assert features.keys() == {"dining_spend", "__proto__", FEATURE, "tags", "city"}
    assert (features[FEATURE], features["tags"][-1]) == (VALUE, "yes")
    for view, text in {"Try a user": TITLE, "Graph": FEATURE, "Models": "by city", "Drift": VALUE}.items():
        go_to(page, view)
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main :is(img, u, i:not(:empty))")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_keyboard_alone_changes_a_value_and_chooses_an_item(stocked, visit):
    page = visit()
    expect(page.locator(".outcomes")).to_be_visible()

    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("Tab never reached it")

    tab_to(page.get_by_role("slider", name="age"))
    page.keyboard.press("Home")
    youngest = page.get_by_role("slider", name="age").get_attribute("min")
    expect(page.locator(".waterfall")).to_contain_text(f"age {youngest}")
    tab_to(page.locator(".ranking button").nth(1))
    page.keyboard.press("Enter")
    expect(page.locator(".why header")).to_contain_text("Rank 2")
    tab_to(page.get_by_role("link", name="Whole graph"))
    page.keyboard.press("Enter")
    tab_to(page.locator(".split .node").first)
    page.keyboard.press("Space")
    expect(page.locator("#edges-title")).to_contain_text("Edges of")


def test_it_asks_for_the_key_that_a_view_needs_and_never_copies_it(stocked, visit):
    page = visit(api_key="api-secret", admin_key="admin-sécret")

    def offer(key):
        page.get_by_label("Key", exact=True).fill(key)
        page.keyboard.press("Enter")

    offer("wrong")
    expect(page.get_by_role("alert")).to_have_text("The server does not know that key.")
    offer("api-secret")
    expect(page.locator(".ranking li")).to_have_count(10)
    words = copied_request(page)[0]
    assert "X-API-Key: $CAUSPREF_API_KEY" in words and "secret" not in " ".join(words)
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_text("This view needs the admin key")).to_be_visible()
    offer("admin-sécret")
    expect(page.locator(".versions")).to_be_visible()
    page.goto("/#try?user=u3")
    expect(page.locator(".card.user")).to_contain_text("stored events")
    go_to(page, "Models")
    button(page, "Forget key").click()
    expect(page.get_by_text("This server needs a key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    page.get_by_role("link", name="Try a user").click()
    offer("api-secret")
    expect(page.locator(".outcomes")).to_be_visible()
    expect(page.get_by_label("Key", exact=True)).to_have_count(0)
    assert "u3" not in page.url and "user_id" not in copied_request(page)[1]


def test_an_empty_home_says_what_to_do_and_then_shows_the_first_model(home, visit, checkpoint):
    page = visit()
    expect(page.locator("main code")).to_have_text(f"causpref train DATA --home {home.settings.home}")
    expect(page.get_by_role("alert")).to_have_count(0)
    with home.database.writing() as connection:
        jobs.enqueue(connection, {})
        jobs.fail(connection, jobs.claim(connection, 60), "Run `causpref import DATA` first.")
    page.locator("main").get_by_role("link", name="Models").click()
    expect(page.get_by_text("No versions yet")).to_be_visible()
    expect(page.locator(".jobs")).to_contain_text(
        f"Run causpref import DATA --home {home.settings.home} first."
    )
    add_checkpoint(home, checkpoint)
    assert page.request.post("/models/1/promote").ok
    page.get_by_role("link", name="Try a user").click()
    expect(page.locator(".ranking li")).to_have_count(10)


def test_a_hung_server_is_named_and_a_failed_request_is_tried_again(visit, checkpoint):
    page, held = visit("/#models", model=checkpoint), []
    expect(page.get_by_text("This server has no registry")).to_be_visible()
    page.route("**/recommend", lambda route: held.append(route))
    with page.expect_request("**/recommend"):
        page.get_by_role("link", name="Try a user").click()
    expect(page.get_by_text("Loading recommendations…")).to_be_visible()
    expect(page.get_by_text("The server is slow to answer")).to_be_visible()
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.route("**/recommend", lambda route: route.abort())
    with page.expect_event("requestfailed"):
        button(page, "Try again").click()
    page.unroute("**/recommend")
    expect(page.locator(".ranking li")).to_have_count(10)
    expect(page.locator(".notice")).to_have_count(0)
    expect(page.get_by_role("banner").locator(".tag.good")).to_be_visible()
    page.route("**/graph", lambda route: route.abort())
    expect(page.get_by_role("banner").locator(".tag.bad")).to_have_text("No answer from the server")


def test_the_api_reference_needs_no_other_site_and_can_send_a_request(stocked, visit):
    page = visit("/docs")
    page.locator(".opblock-summary-path[data-path='/drift']").click()
    button(page, "Try it out").click()
    button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("dining_spend")
