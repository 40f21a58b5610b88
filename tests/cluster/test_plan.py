"""Which workers a cluster gets, and what each is sent."""

import shutil

import pytest

from puppeteer.models.cluster.worker_pool import Resources
from puppeteer.pool.backends import backend_terms
from puppeteer.pool.cluster import payload
from puppeteer.pool.cluster.plan import allocate, jobs_for
from puppeteer.router.errors import PuppeteerError
from tests.clusters import varied_pool
from tests.live_envs import make_env, served

SHARED = "models and tools"
MODELS = {
    "api": served("https://example.com/v1"),
    "big": {"kind": "vllm", "name": "big", "price": {}, "env": {"CUDA_VISIBLE_DEVICES": "3", "OTHER": "1"}},
    "small": {"kind": "transformers", "name": "small", "price": {}, "device": "cuda:2"},
}


def weights_env(folder, **cluster):
    return make_env(folder, MODELS, {name: {"model": name} for name in MODELS}, cluster=cluster)


def jobs(env):
    return jobs_for(env, env.spec.cluster, backend_terms(env))


def payloads(env):
    return {job.label: payload.pack(env, env.spec.cluster, job, {}) for job in jobs(env)}


@pytest.mark.parametrize(
    ("cluster", "size", "big", "small", "shared"),
    [
        ({}, Resources(16, 0), (1, 0), (1, 0), 16),
        ({}, Resources(16, 7), (3, 1), (3, 1), 16),
        ({}, Resources(1000, 1000), (64, 1), (64, 1), 64),
        ({"workers": 3, "models": {"big": {"replicas": 2, "gpus": 2}}}, Resources(16, 8), (2, 2), (4, 1), 3),
        (
            {"models": {"big": {"gpus": 0.75}, "small": {"gpus": 0.25, "cpus": 4}}},
            Resources(16, 2),
            (2, 0.75),
            (2, 0.25),
            8,
        ),
    ],
)
def test_workers_follow_the_clusters_size(tmp_path, cluster, size, big, small, shared):
    env = weights_env(tmp_path, **cluster)
    found = {job.label: (s.workers, s.gpus) for job, s in allocate(jobs(env), env.spec.cluster, size, 64).items()}
    assert found == {"models.big": big, "models.small": small, SHARED: (shared, 0)}


def test_what_is_kept_on_the_driver_is_in_no_job(tmp_path):
    kept = ["models.weak", "tools.notes", "tasks.grader"]
    env = varied_pool(tmp_path / "env", "http://127.0.0.1/v1", cluster={"on_driver": kept})
    assert [job.backends for job in jobs(env)] == [("strong", "tool:python")]


def test_ray_chooses_the_cards(tmp_path):
    sent = payloads(weights_env(tmp_path))
    assert sent["models.big"].spec.models["big"].env == {"OTHER": "1"}
    assert sent["models.small"].spec.models["small"].device == "cuda"


def test_a_folder_of_weights_is_not_sent_but_must_be_there(tmp_path):
    (tmp_path / "small").mkdir()
    sent = payloads(weights_env(tmp_path))["models.small"]
    assert sent.unpack(tmp_path / "node").spec.models["small"].name == str(tmp_path / "small")
    (tmp_path / "small").rmdir()
    with pytest.raises(PuppeteerError, match="put the weights at that path on every node"):
        sent.unpack(tmp_path / "node")


def test_a_worker_is_sent_only_the_files_that_it_reads(tmp_path, monkeypatch):
    env = varied_pool(tmp_path / "env", "http://127.0.0.1/v1", cluster={"files": ["bin"]})
    with pytest.raises(PuppeteerError, match=r"cluster\.files: there is no bin"):
        payloads(env)
    (env.folder / "bin").mkdir()
    (env.folder / "bin" / "serve").touch(0o755)
    (env.folder / "bin" / ".env").touch()
    sent = payloads(env)
    assert set(sent[SHARED].files) == {"bin/serve", ".tools/3/sums.txt"}
    assert set(sent["the grader"].files) == {"bin/serve", "grader.py"}
    assert (sent[SHARED].unpack(tmp_path / "node").folder / "bin" / "serve").stat().st_mode & 0o100
    monkeypatch.setattr(payload, "MAX_BYTES", 100)
    with pytest.raises(PuppeteerError, match=r"name the tool in cluster\.on_driver"):
        payloads(env)


@pytest.mark.parametrize(("gpus", "args"), [(0.5, ("--gpu-memory-utilization", "0.450")), (1, ())])
def test_a_vllm_server_asks_only_for_its_share_of_a_card(tmp_path, gpus, args):
    env = make_env(tmp_path, MODELS["big"], cluster={"models": {"m": {"gpus": gpus}}})
    assert payloads(env)["models.m"].spec.models["m"].args == args


@pytest.mark.parametrize("file", ["graders/scores.py", "pool/cluster/worker.py", "router/answers/languages.toml"])
def test_a_worker_with_other_code_or_other_words_is_told_apart(tmp_path, monkeypatch, file):
    package = shutil.copytree(payload._PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    ours = payload.code_digest()
    monkeypatch.setattr(payload, "_PACKAGE", package)
    assert payload.code_digest.__wrapped__() == ours
    (package / file).write_bytes((package / file).read_bytes() + b"# edited")
    assert payload.code_digest.__wrapped__() != ours
