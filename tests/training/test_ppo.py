import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from stable_baselines3.common.logger import Logger

from puppeteer import PuppeteerError
from puppeteer.rollout.gym.pool_env import PoolEnv
from puppeteer.router.policy.network import probabilities, scores
from puppeteer.training.policy import RowPolicy
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer, chosen_device
from tests import pools


@pytest.fixture
def trainer(two_cheap):
    """After a few large updates, so that the last round's ratios reach past the clipping range."""
    trainer = Trainer(two_cheap, Training.checked({"algorithm": {"groups": 32, "learning_rate": 0.02}}, "test"))
    for _ in range(3):
        trainer.learner.play_round(trainer.collect)
    return trainer


def test_the_loss_over_distinct_states_is_stock_maskable_ppos_over_every_step(trainer):
    ours, played = trainer.learner, trainer.learner.experience
    state, action = (np.repeat(index, played.taken[played.taken > 0]) for index in np.nonzero(played.taken))
    assert len(state) > 1.2 * len(played.taken)
    assert (abs(ours.chances(played.view)[state, action] / played.chances[state, action] - 1) > 0.2).any()

    env = PoolEnv(trainer.replay)
    settings = {"n_epochs": 1, "batch_size": len(state), "vf_coef": 0, "normalize_advantage": False}
    stock = MaskablePPO(RowPolicy, env, ent_coef=ours.ent_coef, policy_kwargs={"layout": env.layout}, **settings)
    stock.policy.load_state_dict(ours.policy.state_dict())
    stock.set_logger(Logger(None, []))
    buffer = stock.rollout_buffer = MaskableRolloutBuffer(len(state), env.observation_space, env.action_space)
    buffer.observations[:, 0], buffer.action_masks[:, 0] = played.view.flat()[state], played.view.mask[state]
    buffer.actions[:, 0, 0], buffer.log_probs[:, 0] = action, np.log(played.chances[state, action])
    buffer.advantages[:, 0], buffer.full = ours.advantages(played)[state, action], True
    stock.train()

    loss = ours.loss(*map(ours.tensor, (*played.view, played.chances, played.taken, ours.advantages(played))))
    assert loss.item() == pytest.approx(stock.logger.name_to_value["train/loss"], abs=1e-5)


def test_the_router_scores_as_the_trained_network_does(trainer):
    seen = trainer.learner.experience.view
    shipped = probabilities(scores(trainer.router().network, seen.context, seen.rows), seen.mask)
    assert shipped == pytest.approx(trainer.learner.chances(seen), abs=1e-5)


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(PuppeteerError, match="use device=cpu"):
        chosen_device("cuda:99")


@pytest.mark.gpu
def test_training_on_a_gpu(two_cheap):
    assert pools.on_test(two_cheap, pools.trained(two_cheap, device="cuda"), 0.1).utility(0.1) > 95
