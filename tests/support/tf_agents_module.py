"""What a user of TF-Agents might write."""

import gin
import numpy as np
from tf_agents.environments import batched_py_environment, py_environment, suite_gym, wrappers
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step

ACTIONS = {
    "integer": BoundedArraySpec((), np.int32, 1, 3),
    "floats": BoundedArraySpec((2,), np.float32, [0, -3], [10, -1]),
    "unbounded": ArraySpec((), np.int32),
    "two integers": BoundedArraySpec((2,), np.int32, 0, 1),
    "nested": {"a": BoundedArraySpec((), np.int32, 0, 1)},
}


@gin.configurable
class Corridor(py_environment.PyEnvironment):
    """Odd episodes end by themselves after 3 steps. It pays the action."""

    def __init__(self, actions="integer", discount=1.0):
        super().__init__(handle_auto_reset=True)
        self._actions, self._discount, self._episode = ACTIONS[actions], discount, 0

    def observation_spec(self):
        return {"time": ArraySpec((1,), np.float32), "episode": ArraySpec((), np.int32)}

    def action_spec(self):
        return self._actions

    def _reset(self):
        self._episode, self._time = self._episode + 1, 0
        return time_step.restart(self._observation())

    def _step(self, action):
        assert self._actions.check_array(action)
        self._time += 1
        if self._episode % 2 and self._time == 3:
            return time_step.termination(self._observation(), action.sum())
        return time_step.transition(self._observation(), action.sum(), self._discount)

    def _observation(self):
        return {"time": np.float32([self._time]), "episode": np.array(self._episode, np.int32)}


def limited():
    return wrappers.TimeLimit(Corridor(), 5)


def mountain_car():
    return suite_gym.load("MountainCar-v0")


def batched():
    return batched_py_environment.BatchedPyEnvironment([limited(), limited()], multithreading=False)
