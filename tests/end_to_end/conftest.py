import shutil

import pytest

pytest.register_assert_rewrite("tool")

from tool import SHAPES, TARGETS, ingot, require_driver  # noqa: E402


@pytest.fixture(params=TARGETS)
def backend(request):
    require_driver(request.param)
    return request.param


@pytest.fixture(scope="session")
def original_bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("shapes") / "shapes.bundle"
    targets = [f"--target={target}" for target in TARGETS.values()]
    ingot("compile", SHAPES / "model.onnx", *targets, "-o", path)
    return path


@pytest.fixture
def bundle(original_bundle, tmp_path):
    """The shapes model for all three back ends, in a copy that the test may damage."""
    return shutil.copyfile(original_bundle, tmp_path / "shapes.bundle")
