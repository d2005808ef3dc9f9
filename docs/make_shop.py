"""Write the tutorial's invented shop: python docs/make_shop.py FOLDER

People who live in a house favour the garden, and those with children favour toys. Age has no effect.
Each also shops for either the kitchen or the office, which only their orders reveal.
"""

import csv
import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

CUSTOMERS = 200
DEPARTMENTS = {
    "garden": ["Hose", "Rake", "Planter", "Shears", "Bird table", "Deck chair", "Lantern", "Watering can"],
    "toys": ["Kite", "Puzzle", "Train set", "Teddy", "Crayons", "Marbles", "Scooter", "Drum"],
    "kitchen": ["Kettle", "Wok", "Teapot", "Whisk", "Toaster", "Grater", "Apron", "Colander"],
    "office": ["Desk lamp", "Stapler", "Notebook", "Fountain pen", "Diary", "Ruler", "Bookend", "Globe"],
}


def make_products(rng):
    named = [(title, department) for department, titles in DEPARTMENTS.items() for title in titles]
    return [
        {
            "sku": f"p{number}",
            "title": title,
            "department": department,
            "price": f"${rng.randint(5, 60)}.00",
            "in_stock": "no" if number % 8 == 7 else "yes",
        }
        for number, (title, department) in enumerate(named, 1)
    ]


def make_customers(rng):
    return [
        {
            "customer_id": f"c{number}",
            "age": 244 if number == 7 else rng.randint(20, 75),  # a typing mistake
            "lives_in": rng.choice(["house", "flat"]),
            "has_children": rng.choice(["yes", "no"]),
        }
        for number in range(1, CUSTOMERS + 1)
    ]


def make_orders(rng, customer, products):
    appeal = {
        "garden": 4 if customer["lives_in"] == "house" else 0.2,
        "toys": 4 if customer["has_children"] == "yes" else 0.2,
        rng.choice(["kitchen", "office"]): 3,
    }
    weights = [appeal.get(product["department"], 0.1) for product in products]
    bought = {product["sku"]: product for product in rng.choices(products, weights, k=7)}
    moments = [datetime(2024, 3, 1) + timedelta(minutes=rng.randrange(60 * 24 * 60)) for _ in range(2)]
    for product in bought.values():
        order = rng.randrange(2)
        yield {
            "order_id": f"{customer['customer_id']}-{order}",
            "customer_id": customer["customer_id"],
            "sku": product["sku"],
            "created_at": moments[order],
            "line_total": product["price"],
        }


def main(folder):
    rng = random.Random(0)
    products = make_products(rng)
    customers = make_customers(rng)
    orders = [line for customer in customers for line in make_orders(rng, customer, products)]
    folder.mkdir(parents=True)
    for name, rows in {"customers": customers, "products": products, "orders": orders}.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
