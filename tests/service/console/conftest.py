"""A real browser, on a real server in this process."""

import socket
import threading
from contextlib import ExitStack
from dataclasses import replace

import polars as pl
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from benchmarks.fault_drill.servers import wait_for
from causpref.data.columns import Column
from causpref_service.api.app import create_app
from causpref_service.api.service import open_service
from causpref_service.settings import Settings
from causpref_training.data.simulation import dining_market
from tests.fixtures import trained_without_terms
from tests.service.console.markup import FEATURE, TITLE, VALUE

PATIENCE_MS = 30_000  # only a failing test waits this long


@pytest.fixture
def database_url():
    return None


@pytest.fixture(scope="module")  # Playwright holds this thread's event loop, which other tests need back
def browser(chromium):
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def site(settings):
    """Starts a server, with any changes to the settings, and gives its address."""
    with ExitStack() as stack:

        def start(**changes):
            service = stack.enter_context(open_service(Settings(**{**dict(settings), **changes})))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            wait_for(lambda: server.started, "the server to start")
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start


@pytest.fixture
def visit(browser, site):
    """Opens a page. Any script error, breach of the policy or request to another site fails the test."""
    faults = []
    with ExitStack() as stack:

        def open_page(path="/", width=1300, **settings):
            url = site(**settings)
            context = browser.new_context(base_url=url, viewport={"width": width, "height": 900})
            stack.callback(context.close)
            context.set_default_timeout(PATIENCE_MS)
            context.grant_permissions(["clipboard-read", "clipboard-write"])
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda said: _is_fault(said) and faults.append(said.text))
            page.on("request", lambda sent: sent.url.startswith((url, "data:")) or faults.append(sent.url))
            page.goto(path)
            return page

        yield open_page
    assert faults == []


def _is_fault(said):
    """A refused request is logged too, and some tests want one."""
    return said.type == "error" and not said.text.startswith("Failed to load resource")


@pytest.fixture(scope="session")
def awkward_checkpoint(tmp_path_factory):
    """The market with markup for a title, a feature's name and a value, an environment, and a list."""
    market = dining_market(users=800, items=60, seed=0)
    row = pl.int_range(pl.len())
    users = market.users.select(
        "user_id",
        "dining_spend",
        pl.col("age").alias("__proto__"),
        pl.col("has_car").replace({"yes": VALUE}).alias(FEATURE),
        pl.concat_list("phone", "has_children").alias("tags"),
        pl.when(row % 2 == 0).then(pl.lit("north")).otherwise(pl.lit("south")).alias("city"),
    )
    types = ["number", "number", "category", "list", "category"]
    columns = tuple(Column(name=name, type=kind) for name, kind in zip(users.columns[1:], types, strict=True))
    items = market.items.with_columns(name=pl.lit(TITLE))
    path = tmp_path_factory.mktemp("awkward") / "model"
    trained_without_terms(
        replace(market, users=users, items=items, user_columns=columns), environment="city"
    ).save(path)
    return path
