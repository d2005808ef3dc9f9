"""What becomes of each row, and what the report says."""

import pytest
from rich.console import Console

EVENTS = "user_id,item_id\nu,a\n"


def findings(found):
    return {finding.code: (finding.count, finding.examples) for finding in found}


def test_rows_kept_and_set_aside_add_up_to_rows_read(read):
    reading = read(users="user_id,age\na,30\n\nb,40\na,30\n,50\nb,41\n,\nc,20\n")
    (table,) = reading.report.tables
    assert reading.dataset.users.rows() == [("a", 30.0), ("b", 41.0), ("c", 20.0)]
    assert (table.rows_read, table.rows_kept, table.rows_set_aside) == (8, 3, 5)
    assert findings(table.set_aside) == {
        "empty_row": (2, ["line 3", "line 8"]),
        "no_id": (1, ["line 6"]),
        "duplicate": (1, ["line 2: 'a'"]),
        "conflicting_duplicate": (1, ["line 4: 'b'"]),
    }


def test_an_unknown_user_is_kept_without_features_and_counted(read):
    reading = read(users="user_id,age\n007,30\nb,40\n", interactions="user_id,item_id\nNA,a\n007,a\nNA,b\n")
    assert reading.dataset.users.rows() == [("007", 30.0), ("b", 40.0), ("NA", None)]
    assert (reading.listed_users.to_list(), reading.listed_items.to_list()) == (["007", "b"], [])
    assert findings(reading.report.tables[-1].notes)["unknown_id"] == (2, ["line 2: 'NA'", "line 4: 'NA'"])


@pytest.mark.parametrize("spelling", ["7.0", "007", "7 "])
def test_ids_that_nearly_match_stay_apart_with_a_warning(read, spelling):
    reading = read(items="item_id\n7\n", interactions=f"user_id,item_id\nu,{spelling}\n")
    assert reading.dataset.items["item_id"].to_list() == ["7", spelling]
    assert findings(reading.report.tables[-1].warnings)["near_miss"][1] == [f"'{spelling}' against '7'"]


def test_repeats_are_real_unless_they_share_an_event_id(read):
    reading = read(interactions="user_id,item_id,event_id\nu,a,\nu,a,\nu,b,1\nu,b,1\nu,c,1\n")
    (table,) = reading.report.tables
    assert reading.dataset.events["item_id"].to_list() == ["a", "a", "b"]
    assert findings(table.set_aside)["duplicate"][0] == 2
    assert findings(table.notes)["repeated_event"] == (1, ["line 3"])
    assert findings(table.warnings)["conflicting_event_id"] == (1, ["line 6: '1'"])


@pytest.mark.parametrize(
    ("header", "rows", "order"),
    [
        ("position", ["10", "9", "9"], "bca"),
        ("timestamp,position", ["5,2", "5,1", "4,3"], "cba"),
        ("Date,Time", ["2024-01-02,9:00", "2024-01-02,08:00", "2024-01-01,23:00"], "cba"),
        ("time", ["30", "20", "10"], "abc"),  # a duration, not a moment
    ],
)
def test_events_are_put_in_the_order_they_happened(read, header, rows, order):
    body = "".join(f"u,{item},{row}\n" for item, row in zip("abc", rows, strict=True))
    assert "".join(read(interactions=f"user_id,item_id,{header}\n{body}").dataset.events["item_id"]) == order


def test_settings_name_files_columns_and_the_rule(read):
    toml = """
        port = 9000
        min_rating = 4
        positive_events = ["Buy", "lik"]
        [users]
        file = "people.csv"
        [interactions]
        file = "log.csv"
        user_id = "who"
        item_id = "what"
        rating = "score"
        timestamp = false
    """
    log = "who,what,score,action,date\nu,a,5,buy,x\nu,b,3,buy,x\nu,c,5,like,x\n"
    reading = read(toml, {"log.csv": log, "people.csv": "who,age\nu,30\n"}, partial=False)
    assert reading.dataset.events.columns == ["user_id", "item_id", "rating", "event"]
    assert reading.report.totals == {"users": 1, "items": 3, "events": 3, "positive_events": 1}
    assert "Did you mean 'like'?" in str(reading.report.warnings[-1])


def test_a_side_table_becomes_a_list(read):
    side = "placeID,Rcuisine\na,Thai\nb,Bar\na,bar\na,Thai\nz,Thai\nb,\nc,Bar\n"
    toml = '[items.lists.cuisine]\nfile = "cuisines.csv"'
    reading = read(
        toml, {"cuisines.csv": side}, items="placeID\na\nb\nd\n", interactions="userID,placeID\nu,c\n"
    )
    assert reading.dataset.items.rows() == [
        ("a", ["Thai", "Bar"]),
        ("b", ["Bar"]),
        ("d", None),
        ("c", ["Bar"]),
    ]
    assert reading.listed_items.to_list() == ["a", "b", "d", "c"]
    table = reading.report.tables[1]
    assert (table.rows_read, table.rows_kept) == (7, 4)
    assert set(findings(table.set_aside)) == {"no_value", "unknown_id", "duplicate"}


def test_missing_features_and_unread_files_are_pointed_out(read):
    warnings = read(files={"people.csv": "id\n1\n"}, interactions=EVENTS).report.warnings
    assert list(findings(warnings)) == ["unread_files", "no_user_features", "no_item_features"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"files": {"log.csv": EVENTS}, "partial": False}, "it has log.csv. Name yours with --interactions"),
        ({"interactions": "user_id,item_id\n"}, "interactions.csv has no events"),
        ({"interactions": "user_id,thing\nu,a\n"}, 'set item_id = "NAME" under [interactions]'),
        ({"interactions": EVENTS, "files": {"interactions.tsv": EVENTS}}, "choose with --interactions"),
        (
            {"interactions": "user_id,item_id,timestamp\nu,a,soon\n"},
            "line 2, column 'timestamp': 'soon' is not a time",
        ),
        ({"interactions": EVENTS, "toml": '[users]\nfile = "nobody.csv"'}, "nobody.csv does not exist"),
        ({"interactions": EVENTS, "toml": "[users]\nfile = a.csv"}, "causpref.toml is not valid TOML"),
        (
            {"interactions": EVENTS, "toml": '[users]\nfiel = "a"'},
            "users.fiel is not a setting. Did you mean 'file'?",
        ),
        ({"interactions": EVENTS, "toml": '[users.age]\ntype = "number"'}, "under [users.columns.NAME]"),
        (
            {"interactions": EVENTS, "toml": '[users.columns.a]\ntype = "words"'},
            "'list', 'text' or 'vector'",
        ),
        (
            {"interactions": EVENTS, "users": "user_id,age\nu,1\n", "toml": "[users.columns.agee]"},
            "Did you mean 'age'?",
        ),
    ],
)
def test_a_missing_file_or_column_or_a_wrong_setting_names_the_remedy(refusal, options, message):
    assert message in refusal(**options)


def test_the_report_prints_a_users_text_as_text(read):
    report = read(items="item_id,[/b]:smile:\na,[red]x\nb,\x1b[2J\n").report
    console = Console(width=200)
    with console.capture() as capture:
        console.print(report, report.summary())
    assert capture.get().count("[/b]:smile:") == 2
    assert "[red]x, \\x1b[2J" in capture.get()
