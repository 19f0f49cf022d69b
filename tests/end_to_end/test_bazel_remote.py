"""The Bazel example against a BuildGrid server on loopback, from `scripts/install buildgrid`."""

import contextlib
import re
import socket
import subprocess
from pathlib import Path

import pytest

from test_bazel import BAZELS, Workspace
from test_installation import assert_prints, prefix, project, save_shapes  # noqa: F401
from tool import ROOT, ingot

BUILDGRID = ROOT / ".cache/buildgrid/bin"
HERE = Path(__file__).parent
MAKE_TABLES = """
import sqlalchemy
from buildgrid.server.sql.models import Base
Base.metadata.create_all(sqlalchemy.create_engine("sqlite:///scheduler.db"))
"""


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def server(tmp_path):
    """Its address, once it has a worker."""
    if not (BUILDGRID / "bgd").exists() or not BAZELS[0]:
        pytest.skip("no BuildGrid or Bazel; `scripts/install` has both")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    settings = (HERE / "buildgrid.yml").read_text().replace("PORT", str(port))
    (tmp_path / "buildgrid.yml").write_text(settings)
    subprocess.run([BUILDGRID / "python", "-c", MAKE_TABLES], cwd=tmp_path, check=True)
    worker = BUILDGRID / "python", HERE / "remote_worker.py", f"127.0.0.1:{port}"
    with (
        running(BUILDGRID / "bgd", "server", "start", "buildgrid.yml", cwd=tmp_path),
        running(*worker, stdout=subprocess.PIPE) as process,
    ):
        assert process.stdout.readline() == "ready\n"
        yield f"grpc://127.0.0.1:{port}"


def processes(result):
    """How many actions ran in each way, without Bazel's internal ones."""
    summary = re.search(r"process(?:es)?: (.*)\.", result.stderr)
    assert summary, result.stderr
    counts = re.findall(r"(\d+) ([^,]+)", summary[1])
    return {way: int(count) for count, way in counts if way != "internal"}


@pytest.mark.parametrize("bazel", BAZELS, ids=lambda path: path and Path(path).parts[-3])
@pytest.mark.slow
def test_a_worker_builds_the_example_and_another_folder_hits_the_cache(
    bazel, server, prefix, project, tmp_path_factory,  # noqa: F811
):  # fmt: skip
    scratch = tmp_path_factory.mktemp("bazel")
    expected = save_shapes(project, 1)
    first, second = (
        Workspace(bazel, prefix / "share/ingot", project, scratch / name) for name in "ab"
    )
    generated = ["//:model", "//:shapes.c", "//:classifier.o"]
    programs = ["//:embedded", "//:linked"] if first.can_link else []
    remotely = [f"--remote_executor={server}", "--spawn_strategy=remote", "--keep_going"]
    result = first.build(*remotely, "//:tight", *generated, *programs)
    assert list(processes(result)) == ["remote"]
    assert "opencl:small: kernel_count is" in result.stderr
    targets = ["--target=cpu:x86-64-v2", "--target=cpu:x86-64-v3"]
    ingot("compile", project / "testdata/shapes/model.onnx", *targets, "-o", project / "direct")
    assert (first.out / "model.bundle").read_bytes() == (project / "direct").read_bytes()
    for program in programs:
        assert_prints(expected, first.out / program.removeprefix("//:"))

    result = second.build(f"--remote_cache={server}", *generated, TZ="Asia/Tokyo")
    assert processes(result) == {"remote cache hit": 3}
    assert (second.out / "shapes.c").read_bytes() == (first.out / "shapes.c").read_bytes()
