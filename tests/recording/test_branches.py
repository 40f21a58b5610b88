from puppeteer.pool.spec import AgentSpec, WorkflowSpec
from puppeteer.recording.branches import Branch, walk
from puppeteer.router import Step

SOLVER, CRITIC, CONCLUDER = (AgentSpec(model="m", reads=reads) for reads in ("task", "latest", "steps"))
A, B = Branch(0), Branch(1)


def branches(agents, take=lambda branch, read: Step("", "", "4", 0), **workflow):
    return set(walk(agents, WorkflowSpec(**workflow), take))


def test_each_call_of_an_agent_that_reads_the_task_is_a_sample():
    assert branches([AgentSpec(model="m", calls=3)]) == {Branch(0, n) for n in range(3)}


def test_a_critic_reads_each_draft():
    assert branches([SOLVER, SOLVER, CRITIC]) == {A, B, Branch(2, 0, (A,)), Branch(2, 0, (B,))}


def test_a_step_without_an_answer_or_a_reply_is_no_draft():
    assert branches([SOLVER, SOLVER, CRITIC], lambda b, _: Step("", "", None, 0) if b == A else None) == {A, B}


def test_a_chain_ends_at_the_depth_or_when_its_critic_is_out_of_calls():
    twice = AgentSpec(model="m", reads="latest", calls=2)
    first = Branch(1, 0, (A,))
    assert branches([SOLVER, twice], depth=0) == {A}
    assert branches([SOLVER, twice], depth=1) == {A, first}
    assert branches([SOLVER, twice], depth=5) == {A, first, Branch(1, 0, (first,))}


def test_an_agent_that_reads_the_steps_sees_each_order_of_the_last_k():
    def read(**workflow):
        return {branch.read for branch in branches([SOLVER, SOLVER, CONCLUDER], **workflow) if branch.agent == 2}

    assert read(depth=2) == {(A,), (B,), (A, B), (B, A)}
    assert read(depth=1) == read(depth=2, last_k=1) == read(depth=2, max_steps=2) == {(A,), (B,)}
