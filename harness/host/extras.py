"""Packages that only some jobs need. This module imports none of them until it is asked to."""

import contextlib
import importlib
import importlib.util
import os
import sys
from typing import Any

from harness.errors import UserError

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
# These require a pygame that has no build for this Python. Their extras hold what they do need.
WITHOUT_DEPENDENCIES = {"dopamine": "dopamine-rl==4.1.2", "tf-agents": "tf-agents==0.19.0"}


def require(package: str, extra: str, job: str) -> None:
    # A bare folder of that name, such as the wandb/ that W&B writes, has a spec but no origin.
    if not ((spec := importlib.util.find_spec(package)) and spec.origin):
        command = f'pip install ".[{extra}]"'
        if release := WITHOUT_DEPENDENCIES.get(extra):
            command += f" && pip install --no-deps {release}"
        raise UserError(f"{job} needs {package}. In the clone, run: {command}")


def tensorflow(job: str) -> Any:
    """Imports TensorFlow, and keeps it off JAX's GPUs unless the user has already started it."""
    require("tensorflow", "tensorflow", job)
    return _import("tensorflow")


def tf_agents(job: str) -> None:
    require("tf_agents", "tf-agents", job)
    tensorflow(job)


def users_module(name: str) -> Any:
    """Imports a user's module. If it needs TF-Agents, sets that up or says how to install it."""
    try:
        return _import(name)
    except ModuleNotFoundError as error:
        if error.name == "tf_agents":
            tf_agents(name)
        raise


def _import(name: str) -> Any:
    """If this is what first imports TensorFlow, that is set up to share a process with JAX."""
    if "tensorflow" in sys.modules:
        return importlib.import_module(name)
    if importlib.util.find_spec("tf_agents"):
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # It does not import beside Keras 3.
    if name == "tensorflow" and os.environ.get(_LOG_LEVEL, "1") == "1":  # JAX's, and noisy here.
        os.environ[_LOG_LEVEL] = "3"
    module = importlib.import_module(name)
    if started := sys.modules.get("tensorflow"):
        with contextlib.suppress(RuntimeError):  # The module has already used a device.
            started.config.set_visible_devices([], "GPU")
    return module
