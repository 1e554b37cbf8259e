"""The gin files that come with regrl. They are listed, because users add their own beside them."""

from pathlib import Path

# A wheel carries the gin folder inside the package; a checkout has it beside the package.
_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE if (_PACKAGE / "gin").is_dir() else _PACKAGE.parent


def _files(names: str) -> frozenset[Path]:
    return frozenset(ROOT / "gin" / f"{name}.gin" for name in names.split())


EXPERIMENTS = _files("dqn c51 rainbow qr_dqn iqn m_dqn m_c51 m_qr_dqn m_iqn")
ADDITIONS = _files(
    "fast smoke envs/classic envs/minatar regularizers/entropy regularizers/munchausen"
)
FILES = EXPERIMENTS | ADDITIONS
BY_STEM = {file.stem: file for file in sorted(FILES)}
