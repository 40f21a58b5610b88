"""A workflow's layout as Gymnasium spaces."""

import numpy as np
from gymnasium import spaces

from puppeteer.router.policy.network import Layout

_BOUND = 64.0  # features are scaled to about 1; counts of steps reach 32


def spaces_of(layout: Layout) -> tuple[spaces.Box, spaces.Discrete]:
    size = len(layout.context) + len(layout.row) * len(layout.actions)
    return spaces.Box(-_BOUND, _BOUND, (size,), np.float32), spaces.Discrete(len(layout.actions))
