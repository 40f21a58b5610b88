"""Generate the demo's tasks: short questions with a whole-number answer, of mixed kind and difficulty.

python -m scripts.demo_tasks > envs/demo/tasks.jsonl
"""

import json
import random
from collections.abc import Callable

TASKS = 1500
NAMES = ["Mia", "Tom", "Ana", "Ben", "Sam", "Eva", "Leo", "Kim", "Max", "Amy"]
THINGS = ["pens", "eggs", "coins", "cards", "books", "shells", "stamps", "apples", "beads", "nuts"]
WORDS = ["garden", "sky", "window", "elephant", "river", "mountain", "lamp", "bicycle", "orange", "keyboard", "tea"]
NUMBER_WORDS = ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
UNITS = [("days", "weeks", 7), ("minutes", "hours", 60), ("months", "years", 12), ("hours", "days", 24)]
UNITS += [("cents", "dollars", 100), ("inches", "feet", 12), ("years", "decades", 10), ("seconds", "minutes", 60)]
PARTS = [("legs", "dogs", 4), ("legs", "spiders", 8), ("wheels", "cars", 4), ("wheels", "bicycles", 2)]
PARTS += [("sides", "triangles", 3), ("sides", "hexagons", 6), ("legs", "hens", 2), ("faces", "cubes", 6)]

Problem = tuple[str, int]


def arithmetic(rng: random.Random) -> Problem:
    top = rng.choice([9, 20, 99, 500])
    a, b = rng.randint(2, top), rng.randint(2, min(top, 40))
    return rng.choice(
        [
            (f"What is {a} plus {b}?", a + b),
            (f"What is {a} times {b}?", a * b),
            (f"Subtract {b} from {a + b}.", a),
            (f"What is half of {2 * a}?", a),
            (f"What is {b} squared?", b * b),
            (f"What is {b} less than {a + b}?", a),
        ]
    )


def one_step(rng: random.Random) -> Problem:
    name, things, a, b = rng.choice(NAMES), rng.choice(THINGS), rng.randint(3, 40), rng.randint(2, 9)
    return rng.choice(
        [
            (f"{name} has {a} {things} and finds {b} more. How many now?", a + b),
            (f"{name} had {a + b} {things} and lost {b}. How many are left?", a),
            (f"{b} bags hold {a} {things} each. How many in all?", a * b),
            (f"{b} kids share {a * b} {things} equally. How many each?", a),
        ]
    )


def two_steps(rng: random.Random) -> Problem:
    name, things = rng.choice(NAMES), rng.choice(THINGS)
    a, b, c = rng.randint(10, 30), rng.randint(2, 9), rng.randint(2, 9)
    return rng.choice(
        [
            (f"{name} has {a} {things}, sells {b} and buys {c}. How many now?", a - b + c),
            (f"{name} buys {b} packs of {c} {things} and {a} loose ones. Total?", b * c + a),
            (f"{name} buys {b} {things} at ${c} each with $90. What is the change?", 90 - b * c),
            (f"Add {a} and {b}, then multiply by {c}.", (a + b) * c),
        ]
    )


def backwards(rng: random.Random) -> Problem:
    name, things, a, b = rng.choice(NAMES), rng.choice(THINGS), rng.randint(3, 30), rng.randint(2, 9)
    return rng.choice(
        [
            (f"After losing {b} {things}, {name} has {a}. How many at first?", a + b),
            (f"A number times {b} is {a * b}. What is it?", a),
            (f"In {b} years {name} will be {a + b}. How old is {name} now?", a),
            (f"Twice a number plus {b} is {2 * a + b}. What is it?", a),
        ]
    )


def knowledge(rng: random.Random) -> Problem:
    count = rng.randint(2, 12)
    said = rng.choice([str(count), NUMBER_WORDS[count - 2]])
    if rng.random() < 0.5:
        small, large, factor = rng.choice(UNITS)
        return f"How many {small} are in {said} {large}?", count * factor
    part, whole, factor = rng.choice(PARTS)
    return f"How many {part} do {said} {whole} have?", count * factor


def patterns(rng: random.Random) -> Problem:
    start, step = rng.randint(1, 20), rng.choice([1, 2, 2, 3, 5, 10])
    values = rng.sample(range(2, 99), 3)
    listed = ", ".join(map(str, values))
    return rng.choice(
        [
            (f"What comes next: {start}, {start + step}, {start + 2 * step}?", start + 3 * step),
            (f"Which is largest: {listed}?", max(values)),
            (f"Which is smallest: {listed}?", min(values)),
            (f"Which number comes just after {values[0]}?", values[0] + 1),
        ]
    )


def measures(rng: random.Random) -> Problem:
    a, b, percent, word = rng.randint(2, 20), rng.randint(2, 9), rng.choice([10, 20, 25, 50, 75]), rng.choice(WORDS)
    return rng.choice(
        [
            (f"What is {percent}% of {20 * a}?", percent * a // 5),
            (f"What is the area of a {a} by {b} rectangle?", a * b),
            (f"What is the perimeter of a {a} by {b} rectangle?", 2 * (a + b)),
            (f"What is the mean of {a} and {a + 2 * b}?", a + b),
            (f"How many letters are in '{word}'?", len(word)),
        ]
    )


KINDS: list[Callable[[random.Random], Problem]] = [
    arithmetic,
    one_step,
    two_steps,
    backwards,
    knowledge,
    patterns,
    measures,
]


def generate(count: int = TASKS, seed: int = 0) -> list[dict[str, str]]:
    rng = random.Random(seed)
    tasks: dict[str, dict[str, str]] = {}
    while len(tasks) < count:
        kind = rng.choice(KINDS)
        question, gold = kind(rng)
        task = {"task_id": f"{kind.__name__}-{len(tasks)}", "question": question, "gold": str(gold)}
        tasks.setdefault(question, task)
    return list(tasks.values())


if __name__ == "__main__":
    print("\n".join(map(json.dumps, generate())))
