"""Building images on the real engine, from small Dockerfiles that stand in for the shipped ones."""

import contextlib
import uuid

import docker
import pytest

from orchestrator import assets
from orchestrator.agent.errors import Refusal
from orchestrator.engines import images


@pytest.fixture
def api():
    with contextlib.closing(docker.from_env()) as client:
        yield client.api


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setattr(assets, "IMAGES", tmp_path)
    (tmp_path / "sandbox").mkdir()

    def write(step):
        (tmp_path / "sandbox/Dockerfile").write_text(f"ARG BASE\nFROM $BASE\n{step}\n")

    return write


def test_a_missing_image_is_built_once_with_progress(api, recipe):
    recipe(f"LABEL test={uuid.uuid4()}")
    first, second = [], []
    tag = images.ensure(api, "sandbox", first.append)
    try:
        assert images.ensure(api, "sandbox", second.append) == tag
        assert any("LABEL" in line for line in first)
        assert second == []
    finally:
        api.remove_image(tag)


def test_the_tag_follows_the_dockerfile_the_shared_files_and_the_base(recipe, tmp_path):
    recipe("LABEL a=1")
    tags = {images.tag_for("sandbox", "one"), images.tag_for("sandbox", "two")}
    recipe("LABEL a=2")
    tags.add(images.tag_for("sandbox", "one"))
    (tmp_path / "shared.sh").touch()
    assert len(tags | {images.tag_for("sandbox", "one")}) == 4


def test_a_failed_build_shows_its_last_output_and_the_next_step(api, recipe):
    recipe("RUN expr 40 + 2 && false")
    with pytest.raises(Refusal, match=r"(?s)fumehood image build.*\n42\n"):
        images.ensure(api, "sandbox", print)
