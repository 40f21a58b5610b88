import pytest

from puppeteer.models.types import Reply
from puppeteer.pool.agents import load_agents
from puppeteer.pool.prompts import BUILT_IN, load_role
from puppeteer.recording.replay import replay
from puppeteer.router import Step
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import make_env, served

MODEL = served("http://127.0.0.1/v1", price={"call": 1})
DRAFT = Step("quick", "<think>Musing</think>It is 41.", "41", 0)
ROLES = {  # what each reads, and whether it answers
    "solver": ("task", True),
    "programmer": ("task", True),
    "planner": ("task", False),
    "searcher": ("task", False),
    "critic": ("latest", True),
    "reflector": ("steps", True),
    "modifier": ("steps", True),
    "concluder": ("steps", True),
    "questioner": ("steps", False),
    "summariser": ("steps", False),
}


def perform(folder, agent, replies, question="What is 6 times 7?", read=(), **sections):
    """The step, and the last message of each request."""
    env, replies, sent = make_env(folder, MODEL, {"first": {"model": "m"}, "it": agent}, **sections), iter(replies), []

    def reply(_, request):
        sent.append(request.messages[-1]["content"])
        return next(replies)

    return replay(load_agents(env)[1].perform(question, read), reply), sent


def test_every_built_in_role_is_tested():
    assert {file.stem for file in BUILT_IN.iterdir()} == {*ROLES, "reader", "verifier", "tester"}


@pytest.mark.parametrize("role", ROLES)
def test_a_built_in_role_shows_what_its_agent_reads(tmp_path, role):
    reads, answers = ROLES[role]
    step, (sent,) = perform(tmp_path, {"model": "m", "role": role, "reads": reads}, [Reply("Answer: 42")], read=[DRAFT])
    assert "What is 6 times 7?" in sent
    assert ("It is 41." in sent) == (reads != "task")
    assert "Musing" not in sent
    assert step.answer == ("42" if answers else None)


def test_a_question_stays_text(tmp_path):
    question = "Is $draft or ${answer} or $$5 {0} more?"
    _, (sent,) = perform(tmp_path, {"model": "m", "role": "critic", "reads": "latest"}, [Reply("")], question, [DRAFT])
    assert question in sent


def test_the_environments_own_role_comes_first(tmp_path):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "solver.yaml").write_text("- user: For $5, $question")
    assert perform(tmp_path, {"model": "m", "role": "solver"}, [Reply("")])[1] == ["For $5, What is 6 times 7?"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- user: $question $draft", "needs `reads: latest`"),
        ("- user: $question $output", "needs `then`"),
        ("- user: $task", r"put \$question in it"),
        ("- usr: $question", "'system', 'user' or 'assistant'"),
        ("Solve $question", "must be a YAML list"),
        ("- user: [$question", "not valid YAML"),
    ],
)
def test_a_faulty_role_is_explained(tmp_path, text, message):
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "mine.yaml").write_text(text)
    with pytest.raises(PuppeteerError, match=message):
        load_role(tmp_path, "mine", "task")


def test_a_program_that_fails_or_is_cut_off_gives_no_answer(tmp_path):
    agent = {"model": "m", "tool": "python"}
    assert (
        perform(tmp_path, agent, [Reply("1/0"), Reply("The program failed. Line 1", finish="error")])[0].answer is None
    )
    step, sent = perform(tmp_path, agent, [Reply("print(4", finish="length")])
    assert (step.answer, step.cost, len(sent)) == (None, 1, 1)


def test_a_model_reads_its_tools_output_and_every_call_is_billed(tmp_path):
    tools = {"web": {"kind": "mcp", "command": ["x"], "tool": "find", "argument": "q", "price": {"call": 5}}}
    agent = {"model": "m", "role": "searcher", "tool": "web", "then": "reader"}
    replies = [Reply("<think>hm</think>six sevens"), Reply("See page 9"), Reply("Answer: 42")]
    step, sent = perform(tmp_path, agent, replies, tools=tools)
    assert sent[1] == "six sevens"
    assert "See page 9" in sent[2]
    assert (step.answer, step.cost) == ("42", 7)


def test_a_tool_on_its_own_is_given_the_question_and_its_findings_are_no_answer(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("See page 9")
    tools = {"notes": {"kind": "search", "folder": "notes"}}
    step, sent = perform(tmp_path, {"tool": "notes"}, [Reply("See page 9")], tools=tools)
    assert (sent, step) == (["What is 6 times 7?"], Step("it", "Output: See page 9", None, 0))
