"""Text that must stay text, and ways to read a report without a browser."""

import base64
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np

from puppeteer.pool.pipelines import rules_router
from puppeteer.router.policy.network import initial_bias

MARKUP = '</pre></script><script>document.title="ran"</script><img src=x onerror="document.title=1"> {{ 7 * 7 }} &amp;'
NAMES = ("<u>under</u>", r"$\nope$ and $x$", "_hidden", "通义千问", "org/" + "a-long-name-" * 20 + "v2", '"><b x="')


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.words = [], []
        self.feed((folder / "report.html").read_text("utf-8"))
        self.text = " ".join("".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.words.append(data)

    def ids(self):
        return {attributes.get("id") for _, attributes in self.tags}

    def charts(self):
        """The words in each."""
        images = (base64.b64decode(attributes["src"].split(",")[1]) for tag, attributes in self.tags if tag == "img")
        return [[text.text for text in ElementTree.fromstring(image).findall(".//{*}text")] for image in images]


def results_in(folder):
    return json.loads((folder / "eval.json").read_text("utf-8"))


def pipeline_router(env, follows_rules):
    """With a network that takes the rules' actions, or else one that takes the first legal action whatever it sees."""
    rules = rules_router(env)
    layout = rules.layout
    widths = {"input": 1, "hidden": 1, "emphasis": len(layout.row), "preference": len(layout.actions)}
    network = {f"{name}_bias": np.zeros(width, np.float32) for name, width in widths.items()}
    for name, width in widths.items():
        network[name] = np.zeros((len(layout.context) if name == "input" else 1, width), np.float32)
    network["emphasis_bias"] += follows_rules * initial_bias(layout).clip(0)
    return rules.changed(network=network, weight_range=(0.1, 0.1))
