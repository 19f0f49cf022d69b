from pathlib import Path


def pytest_addoption(parser):
    parser.addoption(
        "--corpus",
        type=Path,
        metavar="DIR",
        help="also test the public models and ONNX cases in DIR; see docs/testing.md",
    )
    parser.addoption(
        "--release",
        action="store_true",
        help="also test the release archive of a fresh clone, which is slow without ccache",
    )
