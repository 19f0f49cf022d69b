"""The manual's commands run as they are written, its chart is current, and its links hold."""

import re
import shutil

import numpy as np
import pytest

import overview
import zoo
from firmware import output_of
from tool import BUILD, ROOT, SHAPES, assert_close, ingot, require_driver

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, text=README):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files that the pages' commands name."""
    monkeypatch.setenv("PATH", str(BUILD), prepend=":")
    shutil.copy(SHAPES / "model.onnx", tmp_path)
    for name in "build", "testdata":
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "samples").mkdir()
    for number, name in enumerate(["cat", "samples/1", "samples/2", "samples/7"]):
        np.save(tmp_path / name, zoo.read_data_set(SHAPES, number)[0]["image"])
    return tmp_path


def test_the_readmes_commands_run(folder):
    scripts, commands = blocks("sh")
    for script in re.findall(r"scripts/\w+", scripts):
        assert f"step {script}" in (ROOT / ".ci/run").read_text()
    assert re.search(r"\bok\b", output_of("sh", "-ec", commands, folder=folder))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "starts"),
    [
        ("cli", ["ingot verify testdata"]),
        ("running", ["ingot run", "ingot-run verify", "ingot bench"]),
        ("quantizing", ["ingot calibrate"]),
        ("shipping", ["ingot embed", "ingot object", "openssl genpkey"]),
    ],
)
def test_a_guides_commands_run(page, starts, folder):
    require_driver("opencl")
    ingot("compile", folder / "model.onnx", "-o", folder / "model.bundle")
    written = blocks("sh", (ROOT / f"docs/{page}.md").read_text())
    for start in starts:
        (block,) = [block for block in written if block.startswith(start)]
        output_of("sh", "-ec", block, folder=folder)


def test_the_python_lines_run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    inputs, expected = zoo.read_data_set(SHAPES)
    names = {"array": inputs["image"]}
    exec(blocks("python")[0], names)
    assert_close(list(names["outputs"].values()), list(expected.values()))


def test_the_chart_shows_the_manuals_figures():
    labels = re.findall(r">(\d\.\d\d)</text>", (ROOT / "docs/overview.svg").read_text())
    assert labels == [f"{ratio:.2f}" for ratio in overview.ratios().values()]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_page_is_listed_and_every_link_leads_somewhere():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in README] == []
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
