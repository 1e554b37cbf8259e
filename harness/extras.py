"""Packages that only some jobs need. This module imports none of them until it is asked to."""

import importlib
import importlib.util
import os
import sys
from typing import Any

from harness.errors import UserError


def require(package: str, extra: str, job: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise UserError(f'{job} needs {package}. In the clone, run: pip install ".[{extra}]"')


def tensorflow(job: str) -> Any:
    """It is kept off the GPUs, whose memory belongs to JAX, unless the user has started it."""
    require("tensorflow", "tensorflow", job)
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")
    return sys.modules["tensorflow"]


def tf_agents(job: str) -> None:
    if sys.version_info >= (3, 12) and importlib.util.find_spec("tf_agents") is None:
        raise UserError(
            f"{job} needs tf_agents, which pins a pygame that predates this Python. In the clone, "
            'run: pip install ".[tf-agents]" && pip install --no-deps tf-agents==0.18.0'
        )
    require("tf_agents", "tf-agents", job)
    _choose_keras_2()
    tensorflow(job)


def users_module(name: str) -> Any:
    """It may import TF-Agents, which needs a setting first, or else the install command."""
    if importlib.util.find_spec("tf_agents"):
        _choose_keras_2()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name == "tf_agents":
            tf_agents(name)
        raise


def _choose_keras_2() -> None:
    """TF-Agents does not import beside Keras 3."""
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
