import json
from pathlib import Path

import pytest

from buildkit import cli

TARGETS = [
    {
        "label": "//app:app",
        "type": "EXECUTABLE",
        "visibility": [],
        "within_view": ["//lib/...", "//third_party/..."],
        "deps": ["//lib:core", "//third_party/cuda:cudart"],
    },
    {
        "label": "//lib:core",
        "type": "STATIC_LIBRARY",
        "visibility": ["//app:", "//<b>:"],
        "within_view": [],
        "deps": [],
    },
]


@pytest.fixture
def show(tmp_path, capsys):
    def run(notation):
        (tmp_path / "buildkit-graph.json").write_text(json.dumps({"format": 1, "targets": TARGETS}))
        assert cli.main(["graph", str(tmp_path), "--format", notation]) == 0
        return capsys.readouterr().out

    return run


def test_text(show):
    assert show("text").splitlines() == [
        "//app:app  (executable)",
        "  visibility: private",
        "  within view: //lib/... //third_party/...",
        "  -> //lib:core",
        "  -> //third_party/cuda:cudart",
        "//lib:core  (static library)",
        "  visibility: //app: //<b>:",
    ]


def test_json(show):
    assert json.loads(show("json")) == {"format": 1, "targets": TARGETS}


def test_mermaid(show):
    assert show("mermaid").splitlines() == [
        "flowchart TD",
        '  t0["app<br>private"]',
        '  t1["core<br>//app: //#60;b#62;:"]',
        "  t0 --> t1",
    ]


@pytest.mark.parametrize("text", [None, "", "[]", '{"format": 2}', '{"format": 1, "targets": [1]}'])
def test_a_folder_without_a_graph(buildkit, tmp_path, text):
    if text is not None:
        (tmp_path / "buildkit-graph.json").write_text(text)
    status, document = buildkit("graph", tmp_path)
    assert status == 2
    assert "buildkit-graph.json" in document["error"]["message"]


def test_only_what_the_installed_package_exports_is_public(buildkit, package):
    status, document = buildkit("graph")
    assert status == 0
    targets = {target["label"].rpartition(":")[2]: target for target in document["targets"]}
    exported = (package / "lib/cmake/ExecuTorchAoti/ExecuTorchAotiTargets.cmake").read_text()
    for name, target in targets.items():
        if name.startswith(("aoti_", "cuda_", "executor_", "_native")):
            public = f"add_library(executorch_aoti::{name} " in exported
            assert (target["visibility"] == ["PUBLIC"]) == public, name
    assert targets["aoti_host_backend"]["visibility"] == ["PUBLIC"]
    assert "//backends/common:aoti_common" in targets["aoti_host_backend"]["deps"]


def test_the_picture_in_the_docs_is_current(capsys):
    assert cli.main(["graph", "--format", "mermaid"]) == 0
    picture = capsys.readouterr().out
    if "aoti_cuda_backend" not in picture:
        pytest.skip("the picture is of a CUDA build")
    page = (Path(__file__).parents[2] / "docs/cpp.md").read_text(encoding="utf-8")
    assert f"```mermaid\n{picture}```" in page, "paste `buildkit graph --format mermaid` there"


def test_a_huge_graph_is_refused_unread(buildkit, tmp_path):
    with (tmp_path / "buildkit-graph.json").open("wb") as file:
        file.truncate(1 << 40)
    status, document = buildkit("graph", tmp_path)
    assert (status, "limit of 16 MiB" in document["error"]["message"]) == (2, True)
