"""The report in headless Chromium, at the widths of a laptop and a phone."""

import json

import pytest

from puppeteer.cli.main import main
from puppeteer.evaluation.accounts import Account, Turn
from puppeteer.evaluation.report.page import report
from puppeteer.evaluation.report.samples import Sample
from scripts.loopback import Loopback
from tests.evaluation.pages import MARKUP, results_in
from tests.pipelines import MAVEN, VMAO, environment

pytestmark = pytest.mark.slow
SCREENS = {"laptop": {"width": 1280, "height": 640}, "phone": {"width": 360, "height": 640}}


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright", reason="needs Playwright, which the dev extra has")
    from scripts.browser import chromium, chromium_path

    if not chromium_path():
        pytest.skip("needs chromium on PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture
def opened(browser):
    """Opens a run's report offline. It must ask for nothing more, and the browser must have nothing to complain of."""
    troubles = []

    def open_report(run, screen="laptop", **options):
        page, address = browser.new_page(viewport=SCREENS[screen], offline=True, **options), run / "report.html"
        page.on("request", lambda asked: asked.url == address.as_uri() or troubles.append(asked.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda trouble: troubles.append(trouble))
        page.goto(address.as_uri())
        return page

    yield open_report
    for context in browser.contexts:
        context.close()
    assert troubles == []


@pytest.mark.parametrize("screen", SCREENS)
def test_the_first_screen_has_the_verdict_and_the_saving_and_nothing_overflows(opened, odd_run, screen):
    page, own = opened(odd_run, screen), results_in(odd_run)["recommended"]
    assert f"cost_weight={own['cost_weight']:g}," in page.inner_text("#recommendation")
    assert page.inner_text("#quality .figure") == f"{own['quality']['value']:.1%}"
    assert page.locator("#weights .own").is_visible()
    assert page.locator("#baselines th", has_text="Utility").first.is_visible()
    for part in ("#verdict", "#quality .interval"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] <= SCREENS[screen]["height"]
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == SCREENS[screen]["width"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 9


def test_markup_is_shown_and_does_not_run(opened, odd_run):
    page = opened(odd_run)
    assert page.title() == "Router for <i>env"
    assert page.locator(".asked").first.inner_text().startswith(MARKUP)
    assert page.locator(".steps pre").first.inner_text().startswith(MARKUP)
    assert "<u>under</u> alone" in page.inner_text("#baselines")


def test_the_pages_policy_would_stop_a_script_that_got_in(browser, odd_run, tmp_path):
    altered = (odd_run / "report.html").read_text("utf-8").replace("<main>", f"<main>{MARKUP}")
    (tmp_path / "report.html").write_text(altered, "utf-8")
    with browser.new_page(offline=True) as page:
        page.goto((tmp_path / "report.html").as_uri())
        assert page.title() == "Router for <i>env"


@pytest.mark.parametrize("screen", SCREENS)
def test_stepping_through_a_failure(opened, odd_run, screen):
    page = opened(odd_run, screen)
    page.get_by_role("button", name="Failures").click()
    assert page.locator(".episode.passed:visible").count() == 0
    episode = page.locator(".episode:visible:not([open])").first.element_handle()
    episode.query_selector("summary").click()
    steps = episode.query_selector_all(".steps > li")

    def after(move):
        episode.query_selector(f"[data-move={move}]").click(force=True)
        return sum(step.is_visible() for step in steps)

    assert [after("back"), after("next"), after("back")] == [1, 2, 1]
    page.keyboard.press("ArrowRight")
    assert episode.query_selector("output").inner_text() == f"Step 2 of {len(steps)}"
    assert not steps[0].query_selector("pre").is_visible()
    assert after("all") == len(steps)
    assert steps[0].query_selector("pre").is_visible()
    assert "wrong" in steps[-1].inner_text()


@pytest.mark.parametrize("screen", SCREENS)
def test_the_arrow_keys_work_after_a_click_on_text_and_keep_the_step_in_view(opened, odd_run, tmp_path, screen):
    results = results_in(odd_run)
    turns = (Turn("long", "A line.\n" * 30, "1", 1.0, 0.0),) * 40
    sample = Sample("t", "Which?", "2", 0, 40, True, Account(turns, turns[0]), 40, (0, 1))
    (tmp_path / "report.html").write_text(report(results, [], [sample]), "utf-8")
    page = opened(tmp_path, screen)
    assert "keys step too" in page.inner_text(".controls")
    page.click(".asked")
    for key in ["ArrowRight"] * 35 + ["ArrowLeft"] * 5:
        page.keyboard.press(key)
    assert page.inner_text("output") == "Step 31 of 41"
    controls, step = (page.locator(part).bounding_box() for part in (".controls", "[aria-current=step]"))
    assert 0 <= controls["y"] < controls["y"] + controls["height"] <= step["y"]
    assert step["y"] + step["height"] <= SCREENS[screen]["height"]


def test_without_scripts_an_episode_is_shown_whole(opened, odd_run):
    page = opened(odd_run, java_script_enabled=False)
    assert page.locator(".episode[open] .end").is_visible()
    assert page.locator("button:visible").count() == 0


@pytest.mark.parametrize("kind", ["vmao", "maven"])
def test_an_audit_trail_keeps_a_models_markup_as_text(opened, tmp_path, kind):
    words = MARKUP + " \ud83d"  # cut inside an emoji
    script = {
        "vmao": VMAO | {"gathering": {"answer": words, "confidence": 70}},
        "maven": MAVEN | {"respond": {"defence": words}},
    }[kind]
    with Loopback(lambda body: json.dumps(script[body["response_format"]["json_schema"]["name"]])) as server:
        models = {name: {"kind": "openai", "base_url": server.url, "name": name} for name in ("weak", "strong")}
        models = {name: model | {"price": {"call": 0.01}} for name, model in models.items()}
        env = environment(tmp_path / "env", kind, models=models, tasks=20)
        arguments = ["router=rules", f"env={env.folder}", f"out={tmp_path}", "eval.tuning_tasks=0", "max_spend=100"]
        assert main(["eval", *arguments]) == 0
    page = opened(tmp_path)
    assert MARKUP in page.locator(".audit pre").first.inner_text()
    assert (page.title(), "simulat" in page.inner_text("header")) == ("Router for env", False)
