import pytest
from hypothesis import given
from hypothesis import strategies as st

from puppeteer.pool.environment import load_environment
from puppeteer.pool.mistakes import read_sections
from puppeteer.pool.spec import EnvSpec
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import make_env, served

URL = "http://127.0.0.1/v1"
SECRET = "sk-test-0123456789abcdef"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": served(URL, price={"inptu": 1})}, "models.m.price.inptu: unknown key; did you mean input?"),
        ({"models": served(URL, kind="opnai")}, "models.m: unknown kind; did you mean openai?"),
        ({"models": served("localhost:8000")}, "give a full address"),
        ({"models": {"m": served(URL), "n": served(URL + "2")}}, "they would share recorded replies"),
        ({"agents": {"a": {"model": "mm"}}}, 'agents.a: there is no model "mm"; did you mean m?'),
        ({"agents": {"a": {"model": "m", "tool": "shell"}}}, 'there is no tool "shell"; choose from python'),
        ({"agents": {"a": {"model": "m", "reads": "latest", "role": "critic"}}}, "none could go first"),
        ({"agents": {"a": {"model": "m", "extra": {"n": 50}}}}, "n cannot be set here"),
        ({"agents": {"a": {"role": "solver"}}}, "give a `model`, a `tool`, or both"),
        ({"agents": {"a": "m"}}, "agents.a: write `key: value` lines"),
        ({"grading": {"grader": "judge", "judge": {"model": "j", "rubric": "r"}}}, 'there is no model "j"'),
        ({"tools": {"python": {"kind": "files", "folder": "."}}}, "belongs to the sandbox"),
        ({"workflw": {}}, "did you mean workflow?"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_fix(tmp_path, changes, message):
    with pytest.raises(PuppeteerError) as raised:
        make_env(tmp_path, **{"models": served(URL), **changes})
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("ending", ["/", "/chat/completions", "/chat/completions/"])
def test_a_base_url_may_be_the_whole_endpoint(tmp_path, ending):
    assert make_env(tmp_path, served(URL + ending)).spec.models["m"].base_url == [URL]


@pytest.mark.parametrize(
    "model", [served(URL, api_key=SECRET), served(URL, api_key_env=SECRET), served(f"http://me:{SECRET}@127.0.0.1/v1")]
)
def test_a_pasted_key_is_refused_and_not_repeated(tmp_path, model):
    with pytest.raises(PuppeteerError) as raised:
        make_env(tmp_path, model)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agents:\n  a: {model: m}\n  a: {model: n}\n", "line 3 is not valid YAML: a is given twice"),
        ("tasks: !!python/name:os.getcwd", "not valid YAML"),
        ("", "must have the sections"),
    ],
)
def test_a_file_that_is_not_plain_settings_is_refused(tmp_path, text, message):
    (tmp_path / "env.yaml").write_text(text)
    with pytest.raises(PuppeteerError, match=message):
        load_environment(tmp_path)


def test_a_missing_environment_lists_the_shipped_ones(tmp_path):
    with pytest.raises(PuppeteerError, match=r"one of: .*demo"):
        load_environment(tmp_path)


WORDS = st.sampled_from(["kind", "openai", "mcp", "model", "m", "price", "call", "base_url", "extra", "judge", "stop"])
VALUES = st.recursive(
    st.none() | st.integers(-1, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.integers(0, 1), inner, max_size=4),
    max_leaves=8,
)


@given(
    st.dictionaries(st.sampled_from(list(EnvSpec.model_fields)), VALUES | st.dictionaries(WORDS, VALUES, max_size=2))
)
def test_nonsense_gives_mistakes_and_no_crash(written):
    assert read_sections(written)[1]
