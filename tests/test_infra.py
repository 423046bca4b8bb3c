"""The deployment files against the schemas of what reads them."""

import gzip
import json
import re
import shlex
from importlib.metadata import version
from importlib.resources import files

import jsonschema
import pytest
import yaml

from jobs.fit import Fit
from tests.helpers import ROOT


def read(name):
    return yaml.safe_load((ROOT / "infra" / name).read_text())


def closed(schema):
    """Kubernetes drops a misspelt field in silence."""
    if not isinstance(schema, dict):
        return schema
    parts = {key: closed(part) for key, part in schema.items()}
    return (
        {"additionalProperties": False} | parts if schema.get("type") == "object" and "properties" in schema else parts
    )


@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_a_manifest_fits_kuberays_schema(kind, paper_data):
    [file] = (paper_data.parent / "schemas").glob(f"kuberay-*-{kind}.json.gz")
    validator = jsonschema.Draft4Validator(closed(json.loads(gzip.decompress(file.read_bytes()))))
    manifest = read(f"{kind}.yaml")
    validator.validate(manifest)
    manifest["spec"]["suspended"] = True
    assert not validator.is_valid(manifest)


def test_the_clusters_need_a_token_and_expose_nothing():
    spec = read("raycluster.yaml")["spec"]
    assert spec == read("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert (spec["rayVersion"], spec["authOptions"]) == (version("ray"), {"mode": "token"})
    assert (spec["headGroupSpec"]["serviceType"], spec["headGroupSpec"]["enableIngress"]) == ("ClusterIP", False)


def test_the_launchers_file_fits_rays_schema():
    config = read("launcher.yaml")
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_the_image_has_the_projects_python_and_files():
    dockerfile = (ROOT / "infra/Dockerfile").read_text()
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in dockerfile
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.MULTILINE) for name in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / "infra/Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)


def test_the_jobs_command_and_the_full_size_configs_parse(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert Fit.parse(shlex.split(read("rayjob.yaml")["spec"]["entrypoint"])[2:]).tasks == ("QQP", "SNLI")
    for config in ROOT.glob("examples/full/*.yaml"):
        assert "-".join(Fit.parse(["--config", str(config)]).tasks).lower() == config.stem
