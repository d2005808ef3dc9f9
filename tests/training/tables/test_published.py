"""Public data sets, as their makers publish them."""

from causpref_training.tables import Sources, read_dataset


def features(columns):
    return {column.name: column.type for column in columns if column.role == "feature"}


def test_movielens_and_its_recbole_copy_read_alike(shared_data):
    original, copy = (
        read_dataset(Sources(shared_data / "as-published" / name)).dataset for name in ("ml-100k", "recbole")
    )
    assert original.users.equals(copy.users)
    assert original.events.equals(copy.events)
    assert original.items["genres"].to_list() == copy.items["class"].to_list()
    assert features(original.item_columns) == {"release_date": "number", "genres": "list"}
    assert features(copy.item_columns) == {"release_year": "number", "class": "list"}


def test_the_restaurants_need_only_their_three_file_names(shared_data):
    folder = shared_data / "as-published" / "restaurants"
    dataset = read_dataset(Sources(folder, "userprofile.csv", "geoplaces2.csv", "rating_final.csv")).dataset
    assert (dataset.users.height, dataset.items.height, dataset.events.height) == (138, 130, 1161)
    assert features(dataset.item_columns).items() >= {"latitude": "number", "zip": "category"}.items()
    set_aside = {column.name for column in dataset.item_columns if column.role == "ignore"}
    assert set_aside == {"the_geom_meter", "address", "country", "fax", "url"}
