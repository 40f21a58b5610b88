"""The examples and the settings on the pages about shipping and the server."""

import subprocess
import sys

import pytest

from puppeteer.export import cases, standalone
from puppeteer.serving.settings import ServeSettings
from tests.export.pool import DIFFERING, serving, write_pool
from tests.pool.test_docs import DOCS, blocks

ASK_MODEL = f"ask_model = lambda agent, messages: {DIFFERING!r}[agent]\n"


@pytest.mark.parametrize("example", blocks("shipping.md", "python") + blocks("server.md", "python"), ids=lambda _: "")
def test_an_example_runs(example, cascade, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cascade.save("runs/mine/router")
    write_pool(tmp_path / "mine", models.url)
    if example.startswith("from router import"):
        monkeypatch.setattr(cases, "MADE_UP", 5)
        standalone.export(cascade, tmp_path / "shipped")
        on_card = (tmp_path / "shipped" / "CARD.md").read_text("utf-8").split("```")[1].removeprefix("python")
        program = f"{ASK_MODEL}{example}print(answer){on_card}"
        assert subprocess.check_output([sys.executable, "-c", program], cwd="shipped").split() == [b"5555"] * 2
        return
    with serving("runs/mine", "mine") as url:
        exec(ASK_MODEL + example.replace("http://127.0.0.1:8400/v1", url), names := {})
    assert names["answer"] == "5555"


def test_every_setting_of_the_server_is_on_the_page():
    page = (DOCS / "server.md").read_text("utf-8")
    assert [name for name in ServeSettings.model_fields if f"`{name}`" not in page and f"{name}=" not in page] == []
