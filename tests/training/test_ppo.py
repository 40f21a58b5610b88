import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from stable_baselines3.common.logger import Logger

from puppeteer import GroupPPO, PuppeteerError, make_vec_env
from puppeteer.estimators.encoders.devices import chosen_device
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.gym.env import PuppeteerEnv
from puppeteer.router.policy.network import probabilities, scores
from puppeteer.training.imitation import imitate_cascade
from puppeteer.training.policy import RowPolicy
from puppeteer.training.ppo import group_advantages
from tests import pools


@pytest.fixture
def ours(two_cheap):
    """After a few large updates, so that the last round's ratios reach past the clipping range."""
    model = GroupPPO(make_vec_env(two_cheap, 1), groups=32, learning_rate=0.02)
    for _ in range(3):
        model.learn(1, reset_num_timesteps=False)
    return model


def probs_in_torch(model, observations):
    return model.network.log_probs(*map(model.tensor, observations)).exp().detach().numpy()


def test_the_loss_over_distinct_states_is_stock_maskable_ppos_over_every_step(ours, two_cheap):
    played = ours.rollout
    state, action = (np.repeat(index, played.counts[played.counts > 0]) for index in np.nonzero(played.counts))
    assert len(state) > 1.2 * len(played.counts)
    assert (abs(probs_in_torch(ours, played.observations)[state, action] / played.probs[state, action] - 1) > 0.2).any()

    env = PuppeteerEnv(two_cheap)
    settings = {"n_epochs": 1, "batch_size": len(state), "vf_coef": 0, "normalize_advantage": False}
    stock = MaskablePPO(RowPolicy, env, ent_coef=ours.ent_coef, policy_kwargs={"layout": env.layout}, **settings)
    stock.policy.load_state_dict(ours.policy.state_dict())
    stock.set_logger(Logger(None, []))
    buffer = stock.rollout_buffer = MaskableRolloutBuffer(len(state), env.observation_space, env.action_space)
    buffer.observations[:, 0], buffer.action_masks[:, 0] = (
        played.observations.flat()[state],
        played.observations.mask[state],
    )
    buffer.actions[:, 0, 0], buffer.log_probs[:, 0] = action, np.log(played.probs[state, action])
    buffer.advantages[:, 0], buffer.full = group_advantages(played)[state, action], True
    stock.train()

    loss, _ = ours.loss(*ours.tensors(played))
    assert loss.item() == pytest.approx(stock.logger.name_to_value["train/loss"], abs=1e-5)


def test_the_router_scores_as_the_trained_network_does(ours):
    seen = ours.rollout.observations
    shipped = probabilities(scores(ours.router().network, seen.context, seen.rows), seen.mask)
    assert shipped == pytest.approx(probs_in_torch(ours, seen), abs=1e-5)


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(PuppeteerError, match="use device=cpu"):
        chosen_device("cuda:99")


@pytest.mark.gpu
def test_training_on_a_gpu(two_cheap):
    assert pools.on_test(two_cheap, pools.trained(two_cheap, device="cuda"), 0.1).utility(0.1) > 95


def test_only_the_warm_up_leaves_out_the_states_where_episodes_did_not_fork(ours):
    counts, learned = ours.rollout.counts, ours.learned_from(ours.rollout)
    assert learned.tolist() == [at for at, taken in enumerate(counts) if taken.max() < taken.sum()]
    assert 0 < len(learned) < len(counts)
    advantages = ours.tensors(ours.rollout, learned)[-1].numpy()
    assert (counts[learned] * advantages).sum(1) == pytest.approx(0, abs=1e-4)
    ours.round = 50
    assert ours.learned_from(ours.rollout) == slice(None)


def test_the_first_fifth_of_the_rounds_grow_to_the_full_size(two_cheap):
    phase = GroupPPO(make_vec_env(two_cheap, 1), rounds=10, groups=32).default_phase()
    sizes = [(one.groups, one.group_size) for one in map(phase.schedule_of, range(3))]
    assert sizes == [(8, 16), (16, 16), (32, 8)]


@pytest.mark.parametrize(("imitation", "moved"), [(None, False), (0, False), (2, True)])
def test_a_plain_pool_imitates_the_cascade_only_if_asked(imitation, moved, two_cheap):
    model = GroupPPO(make_vec_env(two_cheap, 1), imitation=imitation)
    imitate_cascade(model, two_cheap, ConditionRanges())
    assert model.network.arrays()["preference"].any() == moved
