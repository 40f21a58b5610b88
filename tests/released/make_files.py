"""Writes files.tar.xz, which holds what release 0.1.0 (commit 6b4d265) stored and how it decided.

It runs only against that release, so there is no reason to run it again unless a kind of file is missing:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python -P tests/released/make_files.py

All tasks and replies are made up or simulated. Paths are relative, so the files name no machine.
"""

import asyncio
import json
import os
import random
import shutil
import tarfile
import tempfile
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import puppeteer
from puppeteer import Router
from puppeteer.cli.main import main
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.record import record
from puppeteer.training import run_folder, trainer
from tests import pipelines, pools
from tests.encoders import ordered

QUICK = ["algorithm.rounds=40", "algorithm.groups=128", "algorithm.imitation=60", "policy.width=16"]
SIMULATED = [
    *("simulation.pilot=10", "simulation.rounds=8", "simulation.groups=8", "simulation.group_size=4"),
    *("simulation.pace=8", "simulation.test_tasks=10", "eval.tuning_tasks=0", "policy.width=16"),
]
TRAININGS = {
    "logs": ["env=envs/logs", *QUICK],
    "readers": ["env=envs/readers", "paths=2", *QUICK],
    "vmao": ["env=vmao-sim", *SIMULATED],
    "maven": ["env=maven-sim", *SIMULATED],
}
SWEEP = ["train", "-m", "env=envs/logs", "out=sweep", "seed=0,1", "algorithm.rounds=4", *QUICK[1:]]


def run(*arguments):
    assert main(list(arguments)) == 0, arguments


def make_environments():
    pools.imported(Path("envs/logs"), pools.logs(pools.TWO_CHEAP, 200))
    env = pools.callable_env(Path("envs/readers"), tasks=80, workflow={"depth": 1, "last_k": 2, "max_steps": 4})
    (env.folder / "prompts").mkdir()
    for role in ("solver", "critic", "concluder"):
        shutil.copy(Path(puppeteer.__file__).with_name("pool") / "roles" / f"{role}.yaml", env.folder / "prompts")
    asyncio.run(record(env, max_spend=1e9, callables=pools.CALLABLES))


def train_halfway(name, rounds):
    """Interrupt a run just after the checkpoint of that round."""
    save = run_folder.Progress.save

    def save_and_stop(progress):
        save(progress)
        if progress.learner.round == rounds:
            raise KeyboardInterrupt

    command = ["train", *TRAININGS[name], f"out=unfinished/{name}"]
    with patch.object(trainer, "CHECKPOINT_SECONDS", 0), patch.object(run_folder.Progress, "save", save_and_stop):
        assert main(command) != 0
    return command


def make_routers():
    for name, arguments in TRAININGS.items():
        run("train", *arguments, f"out=runs/{name}")
        Path(f"runs/{name}/report.html").unlink()
    run("export", "router=runs/logs", "env=envs/logs", "out=exports/learned")
    run("export", "router=runs/logs", "env=envs/logs", "out=exports/cascade", "baseline=cascade")
    for folder in Path("exports").iterdir():
        shutil.rmtree(folder / "router")

    shutil.copytree("runs/logs/router", "scratch/nested/pool")
    agents = {name: {"model": "weak", "role": "solver"} for name in pools.TWO_CHEAP}
    nested = {"routers": {"pool": {"path": "pool"}}, "roles": {"gathering": "pool"}, "extra": {"agents": agents}}
    env = pipelines.environment(Path("scratch/nested"), "vmao", **nested)
    rules_router(env).save(Path("routers/vmao-with-pool"))

    pools.imported(Path("scratch/ordered"), ordered.logs())
    encoder = ["policy=transformer", f"policy.encoder={ordered.toy(Path('scratch/toy'))}"]
    run("train", "env=scratch/ordered", "out=scratch/encoder", *encoder, *QUICK)
    shutil.copytree("scratch/encoder/router", "routers/encoder")


def pool_reply(call, rng):
    return rng.choice(["The answer is 4242.", "Answer: 4242", "The answer is 1717.", "I cannot tell."])


def encoder_reply(call, rng):
    return rng.choice([ordered.SOUND, ordered.UNSOUND, "So 1234 up down"])


def pipeline_reply(script):
    varied = {
        "verify": [
            pipelines.verdict(),
            pipelines.verdict(40, 60, "retry", ["a part"]),
            pipelines.verdict(0, 20, "escalate"),
        ],
        "assess": [{"complexity": 1}, {"complexity": 4}, {"complexity": 5}],
        "judge": [pipelines.ruling(word) for word in ("ACCEPT", "REJECT", "REPLAN")],
    }

    def reply(call, rng):
        if not call.role:
            return pool_reply(call, rng)
        return "not JSON" if rng.random() < 0.05 else json.dumps(rng.choice(varied.get(call.role, [script[call.role]])))

    return reply


def play(router, question, conditions, reply, rng):
    """One episode, always answering its first open call, with the state that it had halfway."""
    episode, calls, states = router.start(question, **conditions), [], []
    while waiting := episode.next_calls():
        text = None if rng.random() < 0.05 else reply(waiting[0], rng)
        states.append(episode.state())
        calls.append({"waiting": [call.agent for call in waiting], "reply": text})
        episode.fail(waiting[0]) if text is None else episode.observe(waiting[0], text)
    return {
        "question": question,
        "conditions": conditions,
        "calls": calls,
        "halfway": {"calls": len(calls) // 2, "state": (states or [episode.state()])[len(calls) // 2]},
        "answer": episode.answer,
        "cost": episode.cost,
        "decisions": [{key: asdict(one)[key] for key in ("action", "probabilities")} for one in episode.explain()],
    }


def make_episodes():
    boxes = ["Which number is in box 7?", "Which number is in box 1234?"]
    sums, vmao = ["What is 21 + 21?", "What is 500 + 500?"], pipeline_reply(pipelines.VMAO)
    cases = {
        "runs/logs": (boxes, pool_reply),
        "runs/readers": (sums, pool_reply),
        "exports/learned": (boxes, pool_reply),
        "exports/cascade": (boxes, pool_reply),
        "routers/encoder": ([ordered.EASY, ordered.HARD], encoder_reply),
        "runs/vmao": (sums, vmao),
        "routers/vmao-with-pool": (sums, vmao),
        "runs/maven": (sums, pipeline_reply(pipelines.MAVEN)),
    }
    episodes = {}
    for folder, (questions, reply) in cases.items():
        router, rng = Router.load(folder), random.Random(0)
        conditions = [{"cost_weight": weight} for weight in (0.01, 0.05, 0.1)]
        conditions.append({"cost_weight": 0.02, "unavailable": [router.agents[0]]})
        episodes[folder] = [play(router, question, one, reply, rng) for question in questions for one in conditions]
    return episodes


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return None if entry.name.endswith(".lock") else entry


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("files.tar.xz")
    with tempfile.TemporaryDirectory() as work, chdir(work):
        os.environ["PUPPETEER_CACHE"] = str(Path("scratch/cache").resolve())
        Path("envs").mkdir()
        make_environments()
        make_routers()
        unfinished = {
            name: train_halfway(name, rounds) for name, rounds in (("logs", 20), ("readers", 20), ("maven", 4))
        }
        run(*SWEEP)
        for report in Path("sweep").glob("*/report.html"):
            report.unlink()
        Path("commands.json").write_text(json.dumps({"unfinished": unfinished, "sweep": SWEEP}, indent=1))
        Path("episodes.json").write_text(json.dumps(make_episodes(), indent=1))
        shutil.rmtree("scratch")
        with tarfile.open(archive, "w:xz") as tar:
            for name in sorted(Path().iterdir()):
                tar.add(name, filter=anonymous)
