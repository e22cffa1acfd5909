"""What the tests share: helper modules, the stand-in driver, and the programs and plugins that they run."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
