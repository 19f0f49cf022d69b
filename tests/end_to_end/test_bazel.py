"""The Bazel module, under whichever `bazel` is on the PATH, with no network.

Bazel's own dependencies are replaced by empty ones. Version 7 has its C++ rules built in, so there
the example is linked and run. Later versions take them from rules_cc, so there the test resolves
the module and stops at the generated source.
"""

import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from test_installation import prefix, project, save_shapes  # noqa: F401
from test_loader import output_of
from tool import assert_close, ingot


def cc_rules(body):
    names = ("cc_library", "cc_binary", "cc_toolchain", "cc_toolchain_suite")
    return "".join(f"def {name}(**arguments): {body.format(name)}\n" for name in names)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def flags_for_version_7(module, stubs):
    rules = cc_rules("native.{}(**arguments)")
    java = "def rules_java_dependencies(): pass\ndef rules_java_toolchains(): pass\n"
    files = {
        "cc/defs.bzl": rules,
        "java/repositories.bzl": java,
        "toolchains/jdk_build_file.bzl": 'JDK_BUILD_TEMPLATE = ""',
        "toolchains/local_java_repository.bzl": "def local_java_repository(name, **_): pass",
    }
    empty = ["WORKSPACE", "cc/BUILD", "java/BUILD", "toolchains/BUILD"]
    write(stubs, files | dict.fromkeys(empty, ""))
    repositories = {"ingot": module, "rules_cc": stubs, "rules_java_builtin": stubs}
    overrides = [f"--override_repository={name}={path}" for name, path in repositories.items()]
    return ["--noenable_bzlmod", *overrides]


def flags_for_modules(module, stubs, archive):
    files = {
        "MODULE.bazel": 'module(name = "rules_cc")',
        "cc/defs.bzl": cc_rules("pass"),
        "cc/BUILD": 'platform(name = "any")',
    }
    rules = write(stubs / "rules_cc", files)
    archive.extractall(stubs, [name for name in archive.namelist() if "embedded_tools/" in name])
    tools = write(stubs / "embedded_tools", {"MODULE.bazel": 'module(name = "bazel_tools")'})
    return [
        f"--registry=file://{stubs}",
        f"--override_module=ingot={module}",
        f"--override_module=rules_cc={rules}",
        f"--override_repository=bazel_tools={tools}",
        "--platforms=@rules_cc//cc:any",
        "--host_platform=@rules_cc//cc:any",
    ]


def test_bazel_builds_the_example(prefix, project, tmp_path_factory):  # noqa: F811
    if not (bazel := shutil.which("bazel")):
        pytest.skip("no bazel")
    scratch = tmp_path_factory.mktemp("bazel")
    expected = save_shapes(project, 1)
    workspace = shutil.copytree(
        project / "examples/bazel", scratch / "workspace", ignore=shutil.ignore_patterns("shapes")
    )
    shutil.copytree(project / "testdata/shapes", workspace / "shapes")
    write(workspace, {"WORKSPACE": ""})

    start = [bazel, f"--output_base={scratch / 'base'}", "--batch", "--nohome_rc"]
    start.append("--host_jvm_args=-XX:TieredStopAtLevel=1")  # a short run is not worth optimising
    # conda-forge's `bazel` is a script beside the real one, which is also a zip file.
    archive = zipfile.ZipFile(next(Path(bazel).parent.glob("bazel-real"), bazel))
    is_version_7 = archive.read("build-label.txt").startswith(b"7.")
    if is_version_7:
        flags = flags_for_version_7(prefix / "share/ingot", scratch / "stubs")
    else:
        flags = flags_for_modules(prefix / "share/ingot", scratch / "stubs", archive)
    goal = "//:embedded" if is_version_7 else "//:shapes.c"
    output_of(*start, "build", "--repository_disable_download", *flags, goal, cwd=workspace)

    out = workspace / "bazel-bin"
    targets = ["--target=cpu:x86-64-v2", "--target=cpu:x86-64-v3"]
    ingot("compile", project / "testdata/shapes/model.onnx", *targets, "-o", project / "direct")
    assert (out / "model.bundle").read_bytes() == (project / "direct").read_bytes()
    assert "shapes_bundle_size" in (out / "shapes.c").read_text()
    if is_version_7:
        printed = subprocess.check_output(out / "embedded", text=True).rsplit(":", 1)[1]
        assert_close([np.float32([printed.split()])], expected)
