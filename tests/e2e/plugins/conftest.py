"""What the tests of the built-in plugins share."""

import pytest


@pytest.fixture
def play(cuhost):
    """Replays a scenario's text."""

    def play(scenario, *arguments, **options):
        (cuhost.folder / "run.scenario").write_text(scenario)
        return cuhost.replay("run.scenario", *arguments, **options)

    return play
