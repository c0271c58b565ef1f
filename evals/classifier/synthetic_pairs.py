"""Generate simple pairs from templates and data/alternatives.txt, a model-written list of competing products.

Nearly all written pairs are subtle, and a judge that is trained only on those misses the obvious cases.
"""

import random
from collections.abc import Iterator

from evals.classifier.invented_data import DATA_DIRECTORY

LabelledPair = tuple[str, str, str]

_STATEMENTS = [
    "we use {product} for {purpose}",
    "{product} for {purpose}",
    "{purpose} is {product}",
    "{Purpose} is handled by {product}.",
    "{Purpose} runs on {product}.",
    "{product} takes care of {purpose}",
    "We decided on {product} for {purpose}.",
    "for {purpose} we're on {product}",
    "{Purpose} goes through {product}.",
    "Use {product} for {purpose}.",
]
_CHANGES = [
    "Switched {purpose} over to {product}.",
    "we're moving {purpose} to {product}",
    "{purpose} is {product} from now on",
    "We use {product} for {purpose} now.",
    "drop {old}, we're going with {product}",
    "Replaced {old} with {product}.",
]
_CONTRASTS = ["Always use {}, never {}.", "use {}, not {}", "Prefer {} over {}.", "{} instead of {}, please"]
_REMARKS = ["{product} is pinned to an exact version.", "the {product} config lives in the ops repo"]
_SCOPES = ["the admin tool", "the marketing site", "the billing service", "local dev", "staging", "the legacy app"]
_SCOPES += ["apps/storefront", "packages/sdk", "services/ledger", "tools/importer"]
_SCOPED_STATEMENTS = ["in {scope}, {statement}", "{statement} in {scope}", "{scope}: {statement}"]
_ENTITIES = ["Orders", "Sessions", "Invoices", "User profiles", "Audit events", "Bookings", "Messages", "Thumbnails"]
_STORAGE_STATEMENTS = ["{} are stored in {}.", "{} live in {}", "{} are kept in {}.", "{} get written to {}"]
_STORAGE_CHANGES = ["{} are now stored in {}.", "{} moved to {}", "From now on {} are kept in {}."]
_COMPONENTS = ["worker", "shard", "service", "node", "queue", "tenant", "stage"]
_SETTINGS = ["{} has a timeout of {} seconds", "{} is bound to port {}", "{} is limited to {} MB", "{} keeps {} files"]


def generate_pairs(rng: random.Random) -> Iterator[LabelledPair]:
    """Yield (earlier, later, label). Each call with another `rng` state yields other pairs."""
    lines = [line.split(": ") for line in (DATA_DIRECTORY / "alternatives.txt").read_text().splitlines()]
    groups = [(purposes.split(", "), products.split(", ")) for purposes, products in lines]
    for purposes, products in groups * 3:
        unrelated_group = rng.choice([group for group in groups if not set(group[0]) & set(purposes)])
        yield from _generate_product_pairs(purposes, products, unrelated_group, rng)
    databases = [*groups[0][1], "Redis"]
    for _ in range(40):
        yield from _generate_storage_pairs(databases, rng)
        yield from _generate_setting_pairs(rng)


def _generate_product_pairs(
    purposes: list[str], products: list[str], unrelated_group: tuple[list[str], list[str]], rng: random.Random
) -> Iterator[LabelledPair]:
    def render(templates: list[str], purposes: list[str], product: str, old: str = "") -> str:
        purpose = rng.choice(purposes)
        capitalized = purpose[0].upper() + purpose[1:]
        return rng.choice(templates).format(purpose=purpose, Purpose=capitalized, product=product, old=old)

    def add_scope(statement: str, scope: str) -> str:
        return rng.choice(_SCOPED_STATEMENTS).format(statement=statement.rstrip("."), scope=scope)

    first, second = rng.sample(products, 2)
    unrelated_purposes, unrelated_products = unrelated_group
    # Half of the pairs use one template on both sides, so that the wording does not predict the label.
    templates = [rng.choice(_STATEMENTS)] if rng.random() < 0.5 else _STATEMENTS
    earlier, competing = render(templates, purposes, first), render(templates, purposes, second)
    change = render(_CHANGES, purposes, second, first)
    scope, other_scope = rng.sample(_SCOPES, 2)
    contrast = rng.choice(_CONTRASTS)
    yield earlier, competing, "conflict"
    yield earlier, render(templates, unrelated_purposes, rng.choice(unrelated_products)), "compatible"
    yield from rng.sample(
        [
            (earlier, change, "change"),
            (earlier, render(_CHANGES, unrelated_purposes, *rng.sample(unrelated_products, 2)), "compatible"),
            (earlier, render(_STATEMENTS, purposes, first), "duplicate"),
            (earlier, render(_REMARKS, purposes, first), "compatible"),
            (add_scope(earlier, scope), add_scope(rng.choice([competing, change]), other_scope), "compatible"),
            (add_scope(earlier, scope), add_scope(competing, scope), "conflict"),
            (contrast.format(first, second), contrast.format(second, first), "conflict"),
            (contrast.format(first, second), rng.choice(_CONTRASTS).format(first, second), "duplicate"),
        ],
        2,
    )


def _generate_storage_pairs(databases: list[str], rng: random.Random) -> Iterator[LabelledPair]:
    (entity, other_entity), (first, second) = rng.sample(_ENTITIES, 2), rng.sample(databases, 2)
    earlier = rng.choice(_STORAGE_STATEMENTS).format(entity, first)
    templates, label = rng.choice([(_STORAGE_STATEMENTS, "conflict"), (_STORAGE_CHANGES, "change")])
    template = rng.choice(templates)
    yield earlier, template.format(entity, second), label
    yield earlier, template.format(other_entity, second), "compatible"


def _generate_setting_pairs(rng: random.Random) -> Iterator[LabelledPair]:
    component, template = rng.choice(_COMPONENTS), rng.choice(_SETTINGS)
    name, other_name = (f"{component} {number}" for number in rng.sample(range(1, rng.choice([10, 400])), 2))
    value, other_value = rng.sample(range(2, rng.choice([100, 9000])), 2)
    yield template.format(name, value), template.format(name, other_value), "conflict"
    yield template.format(name, value), template.format(other_name, other_value), "compatible"
