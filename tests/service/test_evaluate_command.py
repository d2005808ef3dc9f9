from dataclasses import replace
from pathlib import Path

import pytest

from causpref_training.data.simulation import city_market, dining_market
from causpref_training.evaluation import study
from tests.fixtures import write_csvs

ODD_NAME = "<b>[red]age"
QUICK = ("--models", "ridge", "--seeds", "1")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    market = dining_market(users=400, items=60)
    return write_csvs(
        replace(market, users=market.users.rename({"age": ODD_NAME})), tmp_path_factory.mktemp("data")
    )


def test_the_terminal_and_the_json_give_the_same_figures_and_verdict(causpref, folder):
    arguments = ("evaluate", folder, "--shift", "region", "--region", ODD_NAME, "--k", 5, *QUICK)
    figures, text = causpref(*arguments, "--json").json(), causpref(*arguments).out
    assert [shift["name"] for shift in figures["shifts"]] == ["none", "region"]
    assert list(figures["shifts"][1]["results"]) == ["ridge", "popularity"]
    for measure in ("ndcg", "recall"):
        assert (
            "{value:.3f} ({low:.3f} to {high:.3f})".format(
                **figures["shifts"][1]["results"]["ridge"][measure]
            )
            in text
        )
    assert "NDCG@5" in text
    assert f"whose {ODD_NAME} is" in text
    assert text.splitlines()[-len(figures["verdict"]) :] == figures["verdict"]
    assert not list(Path().iterdir())  # no home, and no scratch files


def test_the_report_stands_alone_in_a_browser_and_shows_names_as_text(causpref, chromium, folder, tmp_path):
    from playwright.sync_api import sync_playwright

    report = tmp_path / "new" / "report.html"
    options = ("--shift", "none,sweep", "--models", "ridge", "--seeds", 1, "--report", report, "--json")
    figures = causpref("evaluate", folder, *options).json()
    options = ("--shift", "region", "--region", ODD_NAME, "--models", "causpref-linear", "--epochs", 1)
    assert causpref("evaluate", folder, *options, "--seeds", 1, "--report", "graph.html").code == 0
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(report.as_uri())
        assert requests == [report.as_uri()]
        assert page.locator("#verdict li").all_inner_texts() == figures["verdict"]
        assert [len(line.get_attribute("points").split()) for line in page.locator("polyline").all()] == [
            4,
            4,
        ]
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.goto((tmp_path / "graph.html").as_uri())
        assert ODD_NAME in page.locator("#graph svg").text_content()
        assert f"whose {ODD_NAME} is" in page.locator("main").inner_text()
        assert page.locator("b").count() == 0


def test_the_same_command_continues_after_an_interruption(causpref, folder, monkeypatch):
    measure, fits = study.measure, []

    def measure_or_stop(*arguments):
        fits.append(None)
        if len(fits) == 5:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(study, "measure", measure_or_stop)
    assert causpref("evaluate", folder, *QUICK).code == 130
    again = causpref("evaluate", folder, *QUICK)
    assert (again.code, len(fits)) == (0, 7)  # six fits, and the one that was cut off
    assert "Reusing the finished fits" in again.err
    assert not list(Path(".causpref/scratch").iterdir())


def test_the_time_gap_reaches_the_terminal_the_json_and_the_report(causpref, tmp_path):
    write_csvs(dining_market(users=30, items=70, visits=36), tmp_path)
    options = (
        "--shift",
        "time-gap",
        "--models",
        "markov,caseq",
        "--seeds",
        1,
        "--epochs",
        1,
        "--keep",
        "fits",
    )
    figures = causpref("evaluate", ".", *options, "--json", "--report", "gap.html").json()
    assert [model["name"] for model in figures["models"]] == ["markov", "caseq", "popular"]
    for shown in (causpref("evaluate", ".", *options).out, Path("gap.html").read_text()):
        assert figures["verdict"][0] in shown
        assert f"{figures['models'][1]['ndcg']['by_gap']['30']['value']:.3f}" in shown
        assert "Hit rate@10" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shift", "user-features"], "Did you mean 'user-feature'?"),
        (["--shift", "none:mixd"], "Did you mean 'mixed'?"),
        (["--shift", "time-gap,none"], "Run it alone"),
        (["--shift", "region"], "Add --region COLUMN"),
        (["--shift", "none", "--region", "phone"], "without --shift region"),
        (["--shift", "time"], "needs a timestamp"),
        (["--shift", "leave-one-out", "--models", "ridge"], "Leave out --models"),
        (["--shift", "leave-one-oot"], "Did you mean 'leave-one-out'?"),
        (["--shift", "time-gap"], "longer histories"),
        (["--models", "lightgnc"], "Did you mean 'lightgcn'?"),
        (["--environment", "town"], "town"),
        (["--seeds", "0"], "Give a count"),
        (["--seeds", "1,-2"], "Give a count"),
        (["--ratio", "nan"], "above 0.5 and below 1"),
        (["--report", "users.csv"], "not an HTML file"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy_and_leaves_nothing(causpref, folder, options, message):
    finished = causpref("evaluate", folder, *options)
    assert (finished.code, finished.out) == (2, "")
    assert message in finished.err.splitlines()[-1]
    assert not list(Path().iterdir())


def test_a_replay_gives_the_same_figures_in_the_terminal_the_json_and_the_report(causpref, tmp_path):
    (folder := tmp_path / "city").mkdir()
    write_csvs(city_market(users=400, items=80), folder)
    arguments = ("evaluate", folder, "--shift", "replay", "--seeds", 1, "--keep", "fits")
    figures, text = causpref(*arguments, "--json").json(), causpref(*arguments, "--report", "r.html").out
    newcomers, returning, *_ = figures["groups"]
    names = [group["name"] for group in figures["groups"]]
    assert (names, figures["shown"]) == (["newcomers", "returning", "between_clicks", "baskets"], None)
    assert list(newcomers["ndcg"]) == ["default", "popularity", "recent-popularity"]
    assert list(returning["ndcg"]) == [*newcomers["ndcg"], "most-rebought"]
    assert returning["ndcg"]["default"]["low"] > returning["ndcg"]["popularity"]["high"]
    assert "{value:.3f} ({low:.3f} to {high:.3f})".format(**returning["ndcg"]["default"]) in text
    assert text.splitlines()[-4:] == figures["verdict"]
    assert all(sentence in Path("r.html").read_text("utf-8") for sentence in figures["verdict"])
    assert "Leave out --models" in causpref(*arguments, "--models", "ridge").err
    assert "Run it alone" in causpref(*arguments, "--shift", "time").err


def test_leave_one_out_gives_the_same_figures_in_the_terminal_the_json_and_the_report(causpref, folder):
    arguments = ("evaluate", folder, "--shift", "leave-one-out", "--seeds", 1, "--keep", "fits")
    figures = causpref(*arguments, "--json").json()
    text = causpref(*arguments, "--report", "r.html").out
    assert (figures["users"], figures["items"], figures["k"]) == (400, 60, 10)
    served, popular = (result["ndcg"]["value"] for result in figures["results"].values())
    assert figures["over_popularity"]["value"] == pytest.approx(served - popular)
    assert figures["results"]["default"]["hit_rate"]["low"] > 10 / 50  # chance, among the unseen items
    for result in figures["results"].values():
        assert result["ndcg"]["value"] < result["hit_rate"]["value"]
        assert "{value:.4f} ({low:.4f} to {high:.4f})".format(**result["hit_rate"]) in text
    assert text.splitlines()[-1:] == figures["verdict"]
    assert figures["verdict"][0] in Path("r.html").read_text("utf-8")
