"""A seeded, made-up shop: tools that look things up in it, and tasks whose answers are computed from it."""

import random
from dataclasses import dataclass

CITIES = ["Bergen", "Cork", "Graz", "Lyon", "Porto", "Turku"]
CUSTOMERS = "Ada Bo Cy Dina Eli Fay Gus Hana Ivo Jo Kai Lena Max Nia Oli Pia Raj Sue Tom Uma Vic Wen Yan Zoe"
PRODUCTS = "anvil broom candle drill easel funnel globe hammock inkpot jug kettle ladder"


@dataclass(frozen=True)
class Case:
    """`answer` comes from the shop's data. `solution` is code that reaches it through the tools alone."""

    task: str
    answer: int | str
    solution: str


class Shop:
    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        names, products = CUSTOMERS.split(), PRODUCTS.split()
        chance.shuffle(names)
        homes = CITIES * 3 + chance.sample(CITIES * 2, len(names) - 3 * len(CITIES))
        self.city = dict(zip(names, homes, strict=True))
        self.referrer = {name: chance.choice(names[:n]) if n else "nobody" for n, name in enumerate(names)}
        self.price = dict(zip(products, chance.sample(range(5, 100), len(products)), strict=True))
        numbers = iter(chance.sample(range(1000, 10000), 4 * len(names)))
        self.orders = {
            next(numbers): {"customer": name, "product": product, "quantity": chance.randint(1, 9)}
            for name in names
            for product in chance.sample(products, chance.randint(2, 4))
        }

    def tools(self):
        """The arithmetic ones are there so that JSON actions need do no sums in the model's head."""

        def customers_in(city: str) -> list[str]:
            """The names of the customers who live in a city."""
            return sorted(self._residents(_known(city, CITIES, "city")))

        def city_of(customer: str) -> str:
            """The city where a customer lives."""
            return self.city[_known(customer, self.city, "customer")]

        def referrer_of(customer: str) -> str:
            """The name of the customer who referred this customer to the shop."""
            return self.referrer[_known(customer, self.city, "customer")]

        def orders_of(customer: str) -> list[int]:
            """A customer's orders, each as its order number."""
            _known(customer, self.city, "customer")
            return [number for number, order in self.orders.items() if order["customer"] == customer]

        def order_details(number: int) -> dict:
            """An order, as a dict with the keys customer, product and quantity."""
            return dict(self.orders[_known(number, self.orders, "order")])

        def price_of(product: str) -> int:
            """The price of one unit of a product."""
            return self.price[_known(product, self.price, "product")]

        def add_up(numbers: list[int]) -> int:
            """The sum of some numbers."""
            return sum(numbers)

        def multiply(a: int, b: int) -> int:
            """The product of two numbers."""
            return a * b

        return [customers_in, city_of, referrer_of, orders_of, order_details, price_of, add_up, multiply]

    def cases(self, each=5):
        """`each` different cases of six kinds: two of loops, two of aggregation and two of chains."""
        referred = [
            name for name in self.city if self.referrer.get(self.referrer[name], "nobody") != "nobody"
        ]
        kinds = [
            (self._orders_in_city, CITIES),
            (self._units_bought, self.city),
            (self._total_spent, self.city),
            (self._dearest_product, self.city),
            (self._city_two_referrals_up, referred),
            (self._neighbours_of_buyer, self.orders),
        ]
        chosen = [[make(one) for one in self.chance.sample(list(pool), each)] for make, pool in kinds]
        return [case for one_of_each in zip(*chosen, strict=True) for case in one_of_each]

    def _residents(self, city):
        return [name for name, home in self.city.items() if home == city]

    def _bought(self, name):
        return [order for order in self.orders.values() if order["customer"] == name]

    def _orders_in_city(self, city):
        return Case(
            f"How many orders have the customers who live in {city} placed, in all? Answer with a number.",
            sum(self.city[order["customer"]] == city for order in self.orders.values()),
            f"sum(len(orders_of(name)) for name in customers_in({city!r}))",
        )

    def _units_bought(self, name):
        return Case(
            f"What is the total quantity over all the orders of the customer {name}? Answer with a number.",
            sum(order["quantity"] for order in self._bought(name)),
            f"add_up([order_details(n)['quantity'] for n in orders_of({name!r})])",
        )

    def _total_spent(self, name):
        return Case(
            f"How much has the customer {name} spent in all? An order costs its quantity times its "
            "product's price. Answer with a number.",
            sum(order["quantity"] * self.price[order["product"]] for order in self._bought(name)),
            "sum(multiply(o['quantity'], price_of(o['product'])) "
            f"for o in map(order_details, orders_of({name!r})))",
        )

    def _dearest_product(self, name):
        return Case(
            f"Of the products that the customer {name} has ordered, which has the highest unit price? "
            "Answer with the product's name only.",
            max((self.price[order["product"]], order["product"]) for order in self._bought(name))[1],
            f"max((order_details(n)['product'] for n in orders_of({name!r})), key=price_of)",
        )

    def _city_two_referrals_up(self, name):
        return Case(
            f"Someone referred the customer {name}, and was in turn referred by a third customer. In which "
            "city does that third customer live? Answer with the city's name only.",
            self.city[self.referrer[self.referrer[name]]],
            f"city_of(referrer_of(referrer_of({name!r})))",
        )

    def _neighbours_of_buyer(self, number):
        return Case(
            f"Find the city of the customer who placed order {number}. Of the customers who live there, "
            "whose name is last in the alphabet? Answer with the name only.",
            max(self._residents(self.city[self.orders[number]["customer"]])),
            f"max(customers_in(city_of(order_details({number})['customer'])))",
        )


def _known(key, known, noun):
    if key not in known:
        raise ValueError(f"There is no {noun} {key!r}.")
    return key
