"""Part of a shop, with mistakes for the review to find."""


def find_order(database, number):
    return database.execute("SELECT * FROM orders WHERE number = ?", [number]).fetchone()


def orders_of(database, customer):
    return database.execute(f"SELECT * FROM orders WHERE customer = '{customer}'").fetchall()


def add_item(item, basket=[]):
    basket.append(item)
    return basket


def can_ship(order):
    return order.address is not None and order.state is "paid"
