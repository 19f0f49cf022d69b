"""A bundle's own version, and updating it with a small patch, as docs/shipping.md says."""

import subprocess

import pytest

from tool import call, compile_model, ingot, inspect, make_model, random

LAYERS = "(float[8, 512] x) => (float[8, 10] y) { h = MatMul(x, body) y = MatMul(h, head) }"


def release(folder, version, *options):
    """Each has the same body, and a head of its own."""
    model = make_model(LAYERS, body=random(512, 512), head=random(512, 10, seed=version))
    model.metadata_props.add(key="version", value="the model's")
    model.metadata_props.add(key="author", value="the model's")
    return compile_model(model, folder / str(version), f"--metadata=version={version}", *options)


def test_metadata_adds_to_the_models_own_and_outlasts_strip(tmp_path):
    text = '--a=b, "c"\n\N{SNOWMAN}'
    bundle = release(tmp_path, 1, "--strip", "--metadata", f"note={text}", "--metadata=empty=")
    expected = {"author": "the model's", "empty": "", "note": text, "version": "1"}
    assert inspect(bundle)["metadata"] == expected


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["version"], "expected KEY=VALUE"),
        (["=1"], "expected KEY=VALUE"),
        (["a=1", "a=2"], "given twice"),
        (["ingot.shard_rows=2"], "reserved"),
        (["x.scale=2"], "reserved"),
    ],
)
def test_bad_metadata_is_refused(pairs, message, tmp_path):
    result = call("compile", "model", "-o", tmp_path / "b", *(f"--metadata={it}" for it in pairs))
    assert result.returncode == 2
    assert message in result.stderr


def zstd(*arguments):
    return subprocess.run(["zstd", "--quiet", *arguments], capture_output=True).returncode


def test_a_patch_holds_only_what_changed_and_keeps_the_signature(tmp_path):
    targets = "--target=cpu", "--target=ptx:sm_80"
    other, old, new = (release(tmp_path, version, *targets) for version in (1, 9, 10))
    private, public = tmp_path / "private.pem", tmp_path / "public.pem"
    subprocess.check_call(["openssl", "genpkey", "-algorithm", "ed25519", "-out", private])
    subprocess.check_call(["openssl", "pkey", "-in", private, "-pubout", "-out", public])
    for bundle in old, new:
        ingot("sign", bundle, "--key", private)
    patch, staged = tmp_path / "patch", tmp_path / "staged.bundle"
    assert zstd(f"--patch-from={old}", new, "-o", patch) == 0
    assert patch.stat().st_size < new.stat().st_size / 25  # the head is a fiftieth

    apply = "-d", "--long=31", patch, "-o", staged
    assert zstd(f"--patch-from={other}", *apply) != 0
    assert not staged.exists()
    assert zstd(f"--patch-from={old}", *apply) == 0
    assert staged.read_bytes() == new.read_bytes()
    ingot("bench", staged, "--public-key", public, "--steps=1")
    assert inspect(staged)["metadata"]["version"] == "10"
