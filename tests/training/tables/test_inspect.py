import json
import subprocess
import sys


def inspect(*arguments):
    command = [sys.executable, "-m", "causpref_service", "inspect", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_inspect_reports_as_json_and_writes_settings_that_name_the_files(tmp_path):
    (tmp_path / "people.csv").write_text("userID,age\nu,30\nv,40\n\n")
    (tmp_path / "log.csv").write_text("userID,sku\nu,a\n")
    done = inspect("--users", "people.csv", "--interactions", "log.csv", "--json", "--write")
    users = json.loads(done.stdout)["tables"][0]
    assert (users["rows_read"], users["rows_kept"], users["rows_set_aside"]) == (3, 2, 1)
    assert users["columns"][0].items() >= {"column": "age", "type": "number", "role": "feature"}.items()
    assert "2 users, 1 item, 1 event," in inspect(".").stdout


def test_a_missing_folder_is_a_message_and_exit_code_2():
    done = inspect("nowhere")
    assert (done.returncode, done.stdout) == (2, "")
    assert "nowhere does not exist" in done.stderr


def test_an_escape_character_in_a_column_name_does_not_reach_the_terminal(tmp_path):
    (tmp_path / "items.csv").write_text("item_id,a\x1b[2J\nx,1\n")
    (tmp_path / "causpref.toml").write_text("[items.columns.other]")
    (tmp_path / "events.csv").write_text("user_id,item_id\nu,x\n")
    done = inspect(".")
    assert "a\\x1b[2J" in done.stderr
    assert "\x1b" not in done.stderr
