"""No command replaces what it should not, and each may replace what it wrote before."""

import shutil
import subprocess

import numpy as np
import pytest

from tool import INGOT, ROOT, ingot, make_model, random, refusal, save

KEY = "MC4CAQAwBQYDK2VwBCIEI" + "A" * 43


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    model = make_model("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=random(4))
    save(model, folder / "other.onnx")
    save(model, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    targets = ["--target=cpu:x86-64-v2", "--target=opencl", "--target=ptx:sm_75"]
    ingot("compile", "m.onnx", "-o", "all.bundle", *targets, cwd=folder)
    ingot("compile", "m.onnx", "-o", "m.bundle", cwd=folder)
    np.save(folder / "x.npy", random(4))
    shutil.copy(ROOT / "testdata/tuning/shapes-v1.json", folder / "table.json")
    (folder / "board.json").write_text('{"base": "cpu"}')
    (folder / "graph.json").write_text('{"inputs": {}, "ingot" : 1}', encoding="utf-16")
    (folder / "net.tflite").write_bytes(b"\x1c\0\0\0TFL3" + bytes(24))
    (folder / "key.pem").write_text(f"-----BEGIN PRIVATE KEY-----\n{KEY}\n-----END")
    (folder / "mine").mkdir()
    np.save(folder / "mine/output_0.npy", random(4))
    for name in "app.h", "opencl.cl", "003.my.notes.txt":
        (folder / "mine" / name).write_text("written by hand\n")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    (tmp_path / "hard").hardlink_to(tmp_path / "w")
    for link, to in [
        ("soft", "w"),
        ("dangling", "new"),
        ("model.h", "m.onnx"),
        ("b.c", "m.bundle"),
    ]:
        (tmp_path / link).symlink_to(to)
    return tmp_path


REFUSED = {
    "compile m.onnx -o new --depfile m.onnx": "m.onnx: the output would replace an input",
    "compile m.onnx -o new --depfile hard": "hard: the output would replace an input, w",
    "compile m.onnx -o soft": "soft: the output would replace an input, w",
    "compile m.onnx -o missing/../w": "would replace an input, w",
    "compile m.onnx -t board.json -o board.json": "would replace an input",
    "compile m.onnx --bind x=x.npy -o new --depfile x.npy": "would replace an input",
    "compile m.onnx -o other.onnx": "other.onnx: the output would replace a model",
    "compile m.onnx -o graph.json": "would replace a model",
    "compile m.onnx -o net.tflite": "would replace a model",
    "compile m.onnx -o new --depfile m.bundle": "m.bundle: the output would replace a bundle",
    "compile m.onnx -o new --depfile ./new": "would collide",
    "compile m.onnx -o new --depfile dangling": "would collide",
    "compile m.onnx -o new --dump new": "would collide",
    "compile m.onnx -o d/000.main.imported.txt --dump d": "would collide",
    "compile m.onnx -o new --dump mine": "003.my.notes.txt: the output would replace a file",
    "verify m.onnx --dump mine": "did not generate",
    "tune m.onnx -t board.json -o board.json": "would replace an input",
    "tune m.onnx -o new --table new": "would collide",
    "measure m.bundle --table other.onnx": "would replace a model",
    "merge table.json -o m.bundle": "would replace a bundle",
    "run m.bundle -i x.npy -o mine": "mine/output_0.npy: the output would replace a file",
    "bench m.bundle --trace m.bundle": "would replace an input",
    "bench m.bundle -i x=x.npy --trace x.npy": "would replace an input",
    "bench m.bundle -o out --trace out/output_0.npy": "would collide",
    "inspect --html all.bundle m.bundle": "all.bundle: the output would replace a bundle",
    "inspect all.bundle --extract mine": "mine/opencl.cl: the output would replace a file",
    "embed m.bundle --name n -o mine/app.c": "mine/app.h: the output would replace a file",
    "embed m.bundle --name n -o b.c": "would replace an input",
    "object m.bundle --name n -o mine/app.o": "mine/app.h: the output would replace a file",
    "object m.bundle --name n -o model.o": "model.h: the output would replace a model",
    "sign m.bundle --key key.pem -o key.pem": "would replace an input",
    "sign m.bundle --key key.pem -o m.onnx": "would replace a model",
    "probe --backend cpu -o graph.json": "would replace a model",
}


def test_a_command_that_would_lose_a_file_writes_nothing(folder):
    before = contents(folder)
    for command, cause in REFUSED.items():
        assert cause in refusal(*command.split(), cwd=folder), command
        assert contents(folder) == before, command


def test_a_command_may_replace_what_it_wrote_before(folder):
    for command in [
        "compile m.onnx -o m.bundle --depfile m.d --dump dump",
        "compile m.onnx -o /dev/null --depfile /dev/null",
        "bench m.bundle --steps 1 -o out",
        "inspect all.bundle --extract .",
        "inspect m.bundle --html page.html",
        "embed m.bundle --name n -o app.c",
        "object m.bundle --name n -o app.o",
        "merge table.json -o table.json",
        "sign m.bundle --key key.pem",
    ]:
        for _ in range(2):
            ingot(*command.split(), cwd=folder)
    rule = ingot("compile", "m.onnx", "-o", "m.bundle", "--depfile", "/dev/stdout", cwd=folder)
    assert rule == f"m.bundle: {folder}/m.onnx {folder}/w\n"


BUILD_FILES = {
    "make": ("Makefile", "-include rule.d\n%.bundle:\n\t@sh build.sh\n"),
    "ninja": ("build.ninja", "rule r\n  command = sh build.sh\n  depfile = rule.d\nbuild {}: r\n"),
}


@pytest.mark.parametrize("builder", BUILD_FILES)
def test_a_depfile_tells_a_build_when_a_strangely_named_file_changes(builder, original, tmp_path):
    if not shutil.which(builder):
        pytest.skip(f"no {builder}")
    here = tmp_path / "a=b;c"  # which the rule need not name
    source = here / "a b:c#d$e%f\\g\\ h(i)[j]{k}~@!,+é"
    source.mkdir(parents=True)
    for name in "m.onnx", "w":
        shutil.copy(original / name, source)
    target = "o u:t#$.bundle"
    command = f"'{INGOT}' compile '{source}/m.onnx' -o '{target}' --depfile rule.d"
    (here / "build.sh").write_text(f"{command} && echo compiled")
    name, text = BUILD_FILES[builder]
    (here / name).write_text(text.format("o$ u$:t#$$.bundle"))

    def compiles():
        return b"compiled" in subprocess.check_output([builder, target], cwd=here)

    assert compiles()
    assert not compiles()
    subprocess.run(["touch", "-d", "tomorrow", source / "w"], check=True)
    assert compiles()


def test_a_path_that_a_depfile_cannot_spell_is_refused_by_name(folder):
    (folder / "a1").touch()
    for name in "a;b", "a=b", "a|b", "a*", "a\tb", "a\\#b", "a\\", "a(b)", "a[1]":
        shutil.copy(folder / "other.onnx", folder / name)
        message = refusal("compile", name, "-o", "new", "--depfile", "new.d", cwd=folder)
        assert f"a depfile cannot name '{name}'" in message
    assert "'%'" in refusal("compile", "m.onnx", "-o", "100%", "--depfile", "new.d", cwd=folder)
    assert not list(folder.glob("new*"))
