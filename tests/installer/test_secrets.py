"""A token in an index's URL reaches nothing that a user would attach to a report."""

import pytest

from buildkit.base.redaction import redacted

TOKEN = "s3cretT0ken"
LOOKS = [("doctor", "--json"), ("doctor",), ("plan", "--json"), ("plan",)]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:p@ss@host/simple", "https://****@host/simple"),
        ("at https://host/Zx81Qw/team/simple/torch/.", "at https://host/****/team/simple/torch/."),
        ("(http://host:8/onlylowercase/simple)", "(http://host:8/****/simple)"),
        ("https://host/simple/5e84-e29b-41d4/", "https://host/simple/****/"),
        (
            '"https://host/a-1-py3-none-any.whl?sig=a&b=c"',
            '"https://host/a-1-py3-none-any.whl?****"',
        ),
        ("https://host?key=a, and", "https://host?****, and"),
        ("HTTPS://pypi.org.example/t/ab-12cd/", "HTTPS://pypi.org.example/t/****/"),
        ("Retrying (...) by 'E()': /Zx81Qw/simple/", "Retrying (...) by 'E()': /****/simple/"),
        ("Max retries exceeded with url: /a?t=b (C", "Max retries exceeded with url: /a?**** (C"),
    ],
)
def test_a_token_is_hidden_wherever_it_stands(text, shown):
    assert redacted(text) == redacted(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "https://download.pytorch.org/whl/nightly/cu130/pytorch-tokenizers/",
        "https://mirror.example/artifactory/api/pypi/remote/simple/nvidia-cudnn-cu12/",
        "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct",
        "file:///Some Folder/X1/a.whl and 'x': /Some/Path1",
    ],
)
def test_what_cannot_be_a_token_stays(text):
    assert redacted(text) == text


def all_that_is_said(sandbox, *runs):
    logs = [log.read_text() for log in sandbox.cache.glob("logs-v1/*")]
    return "\n".join([*logs, *(run.stdout + run.stderr for run in runs)])


@pytest.fixture
def private(sandbox):
    """Both indexes, behind a token in the path."""
    index = sandbox.index
    index.projects = {f"/{TOKEN}{page}": files for page, files in index.projects.items()}
    sandbox.variables |= {
        "PIP_INDEX_URL": f"{index.url}/{TOKEN}/simple",
        "BUILDKIT_INDEX_BASE": f"{index.url}/{TOKEN}/whl",
    }
    sandbox.make_env()
    return lambda *words, **more: sandbox.run(
        "-m", "buildkit", *words, "--env", sandbox.env, **more
    )


def test_reports_and_plans(sandbox, private):
    links = f"{sandbox.index.url}/links/?token={TOKEN}"
    runs = [private(name, *json, PIP_FIND_LINKS=links) for name, *json in LOOKS]
    (facts := sandbox.folder / "machine.json").write_text(runs[0].stdout)
    said = all_that_is_said(sandbox, *runs, private("plan", "--machine", facts))
    assert "/****/whl/cpu" in said and TOKEN not in said


@pytest.mark.parametrize("installer", ["uv", "pip"], indirect=True)
def test_the_log_and_the_error_of_a_download_that_fails(sandbox, installer, private):
    sandbox.index.refusal = lambda path, _: "helper-" in path and 403
    flags = ("--requirements-only", "--minimal", "--verbose", "--json")
    said = all_that_is_said(sandbox, private("install", *flags, status=1))
    assert "/****/simple/helper/" in said and TOKEN not in said
