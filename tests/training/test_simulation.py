import numpy as np
import polars as pl

from causpref_training.data.simulation import city_market


def test_the_citys_diners_go_near_read_the_menu_return_and_go_on():
    city = city_market(users=500, items=300)
    outings = city.events.join(city.users, on="user_id", maintain_order="left")
    chosen = city.events.join(city.items, on="item_id", maintain_order="left")
    anywhere = chosen.sample(fraction=1, shuffle=True, seed=0)
    near, far = (np.abs(outings["latitude"] - places["latitude"]).mean() for places in (chosen, anywhere))
    assert near < 0.7 * far
    assert (outings["language"] == chosen["menu_language"]).mean() > 0.45
    assert 0.15 < 1 - city.events.n_unique(["user_id", "item_id"]) / city.events.height < 0.4
    assert (
        0.15
        < city.events.select(pl.col("timestamp").diff().over("user_id").le(1800).sum() / pl.len()).item()
        < 0.3
    )
    assert city.events.equals(city_market(users=500, items=300).events)
