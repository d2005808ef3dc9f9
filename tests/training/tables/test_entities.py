"""Users and items tables in the shapes that exports give them."""

import polars as pl
import pytest

from causpref.data.columns import Column, place_columns
from causpref_training.tables import Sources, read_dataset, read_profiles, write_settings


def test_a_continuation_row_s_blanks_erase_nothing(read):
    items = "item_id,title,price\na,Mug,8\nb,Jug,\na,,11\na, ,\n"
    assert read(items=items).dataset.items.rows() == [("a", "Mug", 11.0), ("b", "Jug", None)]


def test_a_row_for_each_property_is_refused_with_the_remedy(read, refusal):
    assert "Pivot it" in refusal(
        items="itemid,property,value\na,shelf,1\na,colour,red\nb,shelf,2\nb,colour,tan\n"
    )
    assert read(items="itemid,name,value\na,Mug,1\nb,Jug,2\n").dataset.items.height == 2


def test_objects_become_columns_unless_an_earlier_import_stored_them_whole(read, tmp_path):
    users = '{"id": "a", "Labels": {"plan": "free", "team": {"seats": 2}, "tags": ["x"]}}\n{"id": "b"}\n'
    dataset = read(files={"users.jsonl": users}).dataset
    assert dataset.users.columns == ["user_id", "Labels.plan", "Labels.team.seats", "Labels.tags"]
    assert dataset.users.rows() == [("a", "free", 2.0, ["x"]), ("b", None, None, None)]
    assert next(read_profiles(tmp_path / "users.jsonl", dataset.user_columns)).equals(dataset.users)
    whole = [Column(name="Labels", type="category", role="ignore")]
    assert read(user_columns=whole).dataset.users.columns == ["user_id", "Labels"]


def test_a_hidden_column_hides_unless_the_settings_say_otherwise(read, tmp_path):
    tables = {
        "items": "item_id,IsHidden\na,true\nb,false\nc,\n",
        "interactions": "user_id,item_id\nu,a\nu,b\n",
    }
    reading = read(**tables)
    assert (reading.hidden, reading.dataset.item_columns) == ({"a": True, "b": False}, ())
    shown = reading.without_hidden()
    assert (shown.items.rows(), shown.events.rows()) == ([("b",), ("c",)], [("u", "b")])
    write_settings(reading.report, tmp_path)
    assert read().hidden == reading.hidden
    assert read("[items]\nhidden = false", **tables).dataset.items.columns == ["item_id", "IsHidden"]


@pytest.mark.parametrize(
    ("mark", "kind", "pair"), [("1.0", "number", [1.0, 0.0]), ("Yes", "category", ["Yes", "no"])]
)
def test_a_flag_s_blanks_mean_no(column, mark, kind, pair):
    assert column("newsletter", [mark, ""] * 10) == (kind, "feature", pair * 10, [])


@pytest.mark.parametrize("cell", ["[0.25, -1e-3]", "[ 0.25 -0.001]", "{0.25,-0.001}", "0.25|-0.001"])
def test_a_vector_is_read_as_programs_write_it(column, cell):
    assert column("e", [cell, "", "[1, 1]"]) == ("vector", "feature", [[0.25, -0.001], None, [1.0, 1.0]], [])


def test_a_frame_s_arrays_are_vectors():
    items = pl.DataFrame({"item_id": ["a", "b"], "e": [[0.1, 0.2], [0.3, 0.4]]})
    dataset = read_dataset(Sources(items=items.cast({"e": pl.Array(pl.Float32, 2)})), partial=True).dataset
    assert dataset.item_columns == (Column(name="e", type="vector", length=2),)
    assert dataset.items.equals(items)


@pytest.mark.parametrize(
    ("slip", "cause"), [("0.1|0.2|0.3", "does not have 2 numbers"), ("0.1|nan", "finite")]
)
def test_one_wrong_vector_is_refused_by_its_line(refusal, slip, cause):
    message = refusal(items="item_id,e\n" + "".join(f"{n},0.{n}|-1\n" for n in range(20)) + f"z,{slip}\n")
    assert "line 22, column 'e'" in message
    assert cause in message


def test_a_vector_keeps_the_length_of_earlier_imports(refusal):
    earlier = [Column(name="e", type="vector", length=3)]
    assert "does not have 3 numbers" in refusal(items="item_id,e\na,0.1|0.2\n", item_columns=earlier)


def test_the_settings_name_a_place_and_a_coordinate_has_no_thousands(read, refusal):
    toml = '[items.columns.y]\naxis = "latitude"\n'
    items = 'item_id,x,y\na,"4,895","52,370"\nb,5.121,52.090\n'
    dataset = read(toml + '[items.columns.x]\naxis = "longitude"', items=items).dataset
    assert place_columns(dataset.item_columns) == ("y", "x")
    assert dataset.items.rows() == [("a", 4.895, 52.37), ("b", 5.121, 52.09)]
    assert 'one with axis = "longitude"' in refusal(toml, items="item_id,y\na,1\n")


def test_swapped_coordinates_get_a_warning(column):
    assert column("lat", [139.7, 135.5])[3] == ["not_degrees"]


def test_a_flag_is_advised_only_for_a_file_that_it_would_read(read):
    files = {"people.csv": "user_id\nu\n", "links.csv": "other\n1\n", "tags.csv": "user_id,tag\nu,a\nu,b\n"}
    warning = read(files=files, interactions="user_id,item_id\nu,a\n").report.warnings[0]
    assert warning.message == "Some files are not read. To read one, add --users people.csv."


def test_spaces_separate_only_where_nothing_else_does(read):
    assert read(items="item_id:token price:float\na 1\n").dataset.items.rows() == [("a", 1.0)]
    assert read(items="item id\nred mug\n").dataset.items.rows() == [("red mug",)]
