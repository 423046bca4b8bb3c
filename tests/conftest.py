import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Set before anything imports Ray. Ray probes cloud metadata addresses unless its home has this file.
_home = tempfile.TemporaryDirectory(prefix="home")
(Path(_home.name) / "ray_bootstrap_config.yaml").write_text("{}\n")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(
    HOME=_home.name,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    OMP_NUM_THREADS="1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_DEFAULT_REGION="us-east-1",
)
if (_beside := Path(__file__).parents[2] / "shared/data").is_dir():
    os.environ.setdefault("TRANSPROMPT_DATA", str(_beside))

# A shell starts its background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def paper_data():
    if "TRANSPROMPT_DATA" not in os.environ:
        pytest.skip("TRANSPROMPT_DATA names no copy of the paper's data")
    return Path(os.environ["TRANSPROMPT_DATA"])


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and returns what it printed."""
    from jobs.main import main

    def run(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr()

    return run


@pytest.fixture
def refusal(run):
    """Runs a command that must fail, and returns its one line."""

    def refusal(*arguments):
        with pytest.raises(SystemExit) as stop:
            run(*arguments)
        assert stop.value.code.startswith("error: ")
        assert "\n" not in stop.value.code
        return stop.value.code

    return refusal
