"""`ingot inspect --html`, read as a browser reads it."""

import json
import re
import shutil
from html.parser import HTMLParser

import pytest

from tool import BUILD, SHAPES, call, compile_model, ingot, inspect, make_model, random, refusal


class Page(HTMLParser):
    """Each element as its tag, its attributes and the text before the next tag."""

    def __init__(self, text):
        super().__init__()
        self.elements = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": "", **dict(attributes)})

    def handle_data(self, data):
        if self.elements:
            self.elements[-1]["text"] += data

    def all(self, tag):
        return [element for element in self.elements if element["tag"] == tag]

    def row(self, anchor):
        start = next(i for i, it in enumerate(self.elements) if it.get("id") == anchor)
        texts = []
        for element in self.elements[start + 1 :]:
            if element["tag"] in ("tr", "h3"):
                break
            texts.append(element["text"].strip())
        return [text for text in texts if text]

    def buffers(self):
        """Size, offset, first launch and last launch."""
        pattern = r"(\d+) B at (\d+), launches (\d+) to (\d+)"
        found = (re.match(pattern, title["text"]) for title in self.all("title"))
        return [tuple(map(int, match.groups())) for match in found if match]


def page_of(bundle, *options, **keywords):
    return Page(ingot("inspect", bundle, "--html", *options, **keywords))


def bench(bundle, path, *options):
    path.write_text(ingot("bench", bundle, "--json", "--steps=2", "--backend=cpu", *options))
    return path


def test_every_launch_has_a_row_that_links_to_its_code(bundle, tmp_path):
    page = page_of(bundle)
    anchors = {element["id"]: element for element in page.elements if "id" in element}
    assert {link["href"] for link in page.all("a")} <= {f"#{anchor}" for anchor in anchors}
    assert not [element for element in page.elements if "src" in element]
    for number, variant in enumerate(inspect(bundle)["variants"]):
        for position, launch in enumerate(variant["kernels"]):
            row = page.row(f"v{number}-{position}")
            assert row[:2] == [str(position), launch["name"]]
            assert all(source in " ".join(row) for source in launch["sources"])
            if "grid" in launch:
                assert "grid " + "x".join(map(str, launch["grid"])) in row[2]
                kernel = launch["name"].split("_")[0]
                assert f" {launch['name']}(" in anchors[f"v{number}-{kernel}"]["text"]

    ingot("inspect", bundle, "--extract", tmp_path)
    lines = (tmp_path / "ptx-sm_80.ptx").read_text().splitlines()
    shown = "".join(it["text"].rstrip("\n") + "\n" for it in page.all("pre") if "v2" in it["id"])
    assert [line.split() for line in shown.splitlines()] == [
        [str(number), *line.split()] for number, line in enumerate(lines, 1)
    ]


def test_cpu_code_is_disassembled_for_each_architecture(tmp_path):
    products = {
        "x86-64-v4": r"vmulps .*zmm",
        "aarch64": r"fmul v\d+\.4s",
        "armv7-a": r"vmul\.f32",
        "cortex-m55": r"vmul\.f32",
        "riscv64": r"fmul\.s",
        "rv32imc": r"jalr",
    }
    model = make_model("(float[64] x) => (float[64] y) { y = Mul(x, x) }")
    bundle = compile_model(model, tmp_path, *(f"--target=cpu:{name}" for name in products))
    for listing, pattern in zip(page_of(bundle).all("pre"), products.values(), strict=True):
        assert re.search(pattern, listing["text"])
    assert "bytes at offset" in page_of(bundle, tool=BUILD / "ingot-run").all("pre")[0]["text"]


def test_the_arena_shows_how_long_each_buffer_lives(tmp_path):
    model = make_model(
        """(float[4, 16] x) => (float[4, 16] y) {
            kept = MatMul(x, a)
            b = MatMul(kept, wide)
            c = MatMul(b, square)
            d = MatMul(c, square)
            e = MatMul(d, narrow)
            y = Add(e, kept)
        }""",
        a=random(16, 16),
        wide=random(16, 64),
        square=random(64, 64),
        narrow=random(64, 16),
    )
    buffers = page_of(compile_model(model, tmp_path)).buffers()
    lives = [(size, first, last) for size, _, first, last in buffers]
    assert lives == [(256, 0, 4), (1024, 1, 2), (1024, 2, 3), (1024, 3, 4)]
    assert buffers[1][1] == buffers[3][1] != buffers[2][1]
    assert "no notes on its buffers" in ingot(
        "inspect", compile_model(model, tmp_path, "--strip"), "--html"
    )


def test_what_a_loop_reads_lives_until_it_ends(tmp_path):
    model = make_model(
        """(float[5, 16] x, float[3, 5] start) => (float[3, 5] y) {
            outer = MatMul(x, w)
            trips = Constant<value = int64 {100}>()
            y = Loop(trips, "", start) <body = body (int64 i, bool go, float[3, 5] old)
                => (bool again, float[3, 5] new) {
                again = Identity(go)
                a = MatMul(old, outer)
                b = MatMul(a, v)
                new = MatMul(b, u)
            }>
        }""",
        w=random(16, 24),
        v=random(24, 8),
        u=random(8, 5),
    )
    bundle = compile_model(model, tmp_path)
    launches = inspect(bundle)["variants"][0]["kernels"]
    end = max(number for number, launch in enumerate(launches) if launch["trips"] > 1)
    assert [last for size, _, _, last in page_of(bundle).buffers() if size == 5 * 24 * 4] == [end]


def test_timings_stand_beside_their_launches(bundle, tmp_path):
    times = bench(bundle, tmp_path / "times.json", "--profile")
    report = json.loads(times.read_text())
    for number, launch in enumerate(report["kernels"]):
        launch["median_ms"] = 1 + number
    times.write_text(json.dumps(report))
    page = page_of(bundle, "--timings", times)
    for number in range(len(report["kernels"])):
        assert f"{1000 * (1 + number)}.0" in page.row(f"v0-{number}")
    assert "1000.0" not in page.row("v1-0")
    plain = bench(bundle, tmp_path / "plain.json")
    plain.write_text(plain.read_text(), encoding="utf-16")  # as PowerShell redirects it
    assert "A call takes" in ingot("inspect", bundle, "--html", "--timings", plain)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"name": "k', '"name": "other', "its kernels are not this bundle's"),
        ('"target": "', '"target": "x', "which the bundle lacks"),
        ('"gflops"', '"speed"', '"gflops" is missing'),
        ('"median_ms"', '"time"', "not the output of `ingot bench --json`"),
        ("{", "", "not valid JSON"),
    ],
)
def test_timings_of_something_else_are_refused(bundle, tmp_path, old, new, message):
    times = bench(bundle, tmp_path / "times.json", "--profile")
    times.write_text(times.read_text().replace(old, new))
    assert message in refusal("inspect", bundle, "--html", tmp_path / "page", "--timings", times)
    assert not (tmp_path / "page").exists()


def test_the_page_goes_to_a_file_but_never_over_an_input(bundle, tmp_path):
    assert ingot("inspect", bundle, "--html", tmp_path / "page.html") == ""
    assert (tmp_path / "page.html").read_text() == ingot("inspect", bundle, "--html")
    assert "would replace an input" in refusal("inspect", bundle, "--html", bundle)
    assert call("inspect", bundle, "--timings", SHAPES / "model.onnx").returncode == 2


def test_hostile_names_stay_text(tmp_path):
    name = "</title></svg><script>alert(1)</script><img src=x onerror='a'>\" onclick=\"&lt;{0}"
    model = make_model(
        "(float[4, 16] x) => (float[4, 16] y) { a = MatMul(x, w) y = MatMul(a, w) }",
        w=random(16, 16),
    )
    targets = ["--target=cpu", "--target=opencl"]
    plain = page_of(compile_model(model, tmp_path, *targets))
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    bundle = compile_model(model, tmp_path, *targets).rename(tmp_path / "<b>\udcff.bundle")
    ingot("inspect", bundle, "--html", tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert [(it["tag"], *it) for it in page.elements] == [(it["tag"], *it) for it in plain.elements]
    assert page.row("v0-0")[-1] == name
    assert sum(name in title["text"] for title in page.all("title")) == 2
    assert page.all("h1")[0]["text"].strip() == "<b>\ufffd.bundle"


def test_the_page_leads_with_what_costs_most(bundle, tmp_path):
    def leading_links(*options):
        page = page_of(bundle, *options)
        assert page.all("h3")[0]["text"].startswith("What costs most on cpu:")
        above = page.elements[: page.elements.index(page.all("h3")[1])]
        return [int(it["href"].removeprefix("#v0-")) for it in above if it.get("title")]

    launches = inspect(bundle)["variants"][0]["kernels"]
    flops = [launches[number]["flops"] for number in leading_links()]
    assert flops == sorted((it["flops"] for it in launches if it["flops"]), reverse=True)
    times = bench(bundle, tmp_path / "times.json", "--profile")
    report = json.loads(times.read_text())
    for number, launch in enumerate(report["kernels"]):
        launch["median_ms"] = 1 + number
    times.write_text(json.dumps(report))
    assert leading_links("--timings", times) == list(reversed(range(len(launches))))[:10]


MEASURE = """<script>
const edges = selector =>
    [...document.querySelectorAll(selector)].map(it => it.getBoundingClientRect());
document.body.textContent = JSON.stringify({
    page: document.documentElement.scrollWidth,
    cells: Math.max(...edges("td, th").map(it => it.right)),
    costliest: edges("td")[0].bottom,
});
</script>"""


@pytest.mark.slow
def test_long_names_leave_everything_on_the_screen_of_a_browser(tmp_path):
    if not shutil.which("chromium-headless-shell"):
        pytest.skip("no chromium-headless-shell")
    model = make_model(
        "(float[4, 16] x) => (float[4, 16] y) { y = MatMul(x, w) }", w=random(16, 16)
    )
    model.graph.node[0].name = "node" * 100
    bundle = compile_model(model, tmp_path)
    times = bench(bundle, tmp_path / "times.json", "--profile")
    name = inspect(bundle)["variants"][0]["kernels"][0]["name"]
    text = ingot("inspect", bundle, "--html", "--timings", times).replace(name, name * 40)
    # The page forbids scripts, and the measuring needs one.
    (tmp_path / "page.html").write_text(re.sub("<meta http-equiv.*", "", text) + MEASURE)
    options = ["--no-sandbox", f"--user-data-dir={tmp_path}", "--window-size=1024,600"]
    shown = ingot(*options, "--dump-dom", tmp_path / "page.html", tool="chromium-headless-shell")
    edges = json.loads(Page(shown).all("body")[0]["text"])
    assert max(edges["page"], edges["cells"]) <= 1024
    assert edges["costliest"] < 600
