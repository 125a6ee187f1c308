"""pip and uv decide what can be reached and what is allowed. Our own listing only advises."""

import base64
import contextlib
import os
import select
import socket
import socketserver
import threading

import pytest

from buildkit.base.errors import UsageError
from buildkit.jobs.failures import Unresolvable, explain, explain_installer
from buildkit.probing.uv_settings import uv_settings
from tests.installer.sandbox import PIP_IF_SLOW
from tests.installer.wheels import framework, wheel

NEWEST, OLDER = ("2.15.0+cpu", "1.6.0"), ("2.14.1+cpu", "1.5.1")


@pytest.fixture
def install(sandbox):
    sandbox.make_env()
    return lambda *words, **more: sandbox.install("--requirements-only", *words, **more)


def pair(sandbox):
    return tuple(map(sandbox.packages().get, ("torch", "executorch")))


def write(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("where", ["/", "/simple", "/whl"])
def test_a_refused_login_is_named(sandbox, status, where):
    sandbox.index.refusal = lambda path, _: path.startswith(where) and status
    report = sandbox.buildkit("doctor", status=3)
    for name in ("indexes", "plan"):
        (found,) = (each for each in report["checks"] if each["name"] == name)
        assert f"HTTP {status}" in found["message"]
        assert found["fix"].startswith("Renew the password or token")


def test_a_mirror_that_blocks_one_project_has_not_refused_the_login(sandbox):
    sandbox.index.refusal = lambda path, _: "torchvision" in path and 403
    checks = sandbox.buildkit("doctor")["checks"]
    assert [each["verdict"] for each in checks if each["name"] == "indexes"] == ["ok"]


@pytest.mark.parametrize("status", [403, 404])
def test_a_login_that_only_uv_has_is_enough(sandbox, install, status):
    sandbox.use("uv")
    login = f"Basic {base64.b64encode(b'me:secret').decode()}"
    sandbox.index.refusal = lambda path, headers: (
        path.startswith("/simple") and headers["Authorization"] != login and status
    )
    own = {"UV_DEFAULT_INDEX": f"corp={sandbox.index.url}/simple", "UV_INDEX_CORP_USERNAME": "me"}
    error = install(status=3, **own, UV_INDEX_CORP_PASSWORD="old")["error"]
    assert ("refuses the login" in error["message"]) == (status == 403)
    install(**own, UV_INDEX_CORP_PASSWORD="secret")
    assert pair(sandbox) == NEWEST


@pytest.mark.slow
def test_pip_installs_where_only_pip_gets_through(sandbox, install):
    sandbox.use("uv")
    sandbox.index.refusal = lambda _, headers: not headers["User-Agent"].startswith("pip/") and 403
    assert install()["installer"] == "pip"
    assert pair(sandbox) == NEWEST


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_a_dead_extra_index_stops_uv_and_so_pip_installs(sandbox, install, closed_port):
    sandbox.use("uv")
    assert install(PIP_EXTRA_INDEX_URL=closed_port)["installer"] == "pip"
    assert pair(sandbox) == NEWEST


def test_a_socks_proxy_that_only_uv_speaks_is_enough(sandbox, install, closed_port):
    class ToOurIndex(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
                client.recv(512)
                client.sendall(answer)
            with socket.create_connection(sandbox.index.server_address) as index:
                other = {client: index, index: client}
                with contextlib.suppress(OSError):
                    while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                        other[ready].sendall(data)

    sandbox.use("uv")
    for name in [each for each in sandbox.variables if each.lower().endswith("_proxy")]:
        del sandbox.variables[name]
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ToOurIndex) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        install(
            *("--index-base", f"{closed_port}/whl"),
            UV_DEFAULT_INDEX=f"{closed_port}/simple",
            ALL_PROXY=f"socks5://127.0.0.1:{proxy.server_address[1]}",
        )
        proxy.shutdown()
    assert pair(sandbox) == NEWEST


@pytest.mark.parametrize("setting", ["UV_EXCLUDE_NEWER", "PIP_UPLOADED_PRIOR_TO"])
def test_a_cooldown_gets_the_older_pair_and_a_note(sandbox, install, setting):
    sandbox.use("uv")
    sandbox.index.uploaded = {"executorch-1.6.0-py3-none-any.whl": "2024-06-01T00:00:00Z"}
    done = install(**{setting: "2024-01-01T00:00:00Z"})
    assert pair(sandbox) == OLDER
    assert done["executorch"]["version"] == "1.5.1"
    assert "cannot install torch 2.15.0 (cpu), executorch 1.6.0" in done["warnings"][-1]


def test_pips_cooldown_takes_torch_from_the_index_that_gives_dates(sandbox, install):
    sandbox.index.uploaded = {"torch-2.15.0-py3-none-any.whl": "2024-06-01T00:00:00Z"}
    sandbox.index.add("simple", framework("torch", "2.15.0"), framework("torch", "2.14.1"))
    if "--uploaded-prior-to" not in sandbox.run("-m", "pip", "install", "--help").stdout:
        pytest.skip("needs pip 26")
    install(PIP_UPLOADED_PRIOR_TO="2024-01-01T00:00:00Z")
    assert pair(sandbox) == ("2.14.1", "1.5.1")


@PIP_IF_SLOW
def test_a_constraint_on_a_dependency_gets_the_pair_that_it_allows(sandbox, installer, install):
    sandbox.index.add("whl/cpu", framework("torch", "2.15.0+cpu", "legacy>=2"))
    sandbox.index.add("simple", wheel("legacy", "2.0"))
    install(PIP_CONSTRAINT=write(sandbox.folder / "pins.txt", "legacy<2"))
    assert pair(sandbox) == OLDER


@PIP_IF_SLOW
def test_constraints_at_a_url_hold(sandbox, installer, install):
    sandbox.index.projects["/team"] = {"pins.txt": b"torch<2.15\n"}
    install(PIP_CONSTRAINT=f"{sandbox.index.url}/team/pins.txt")
    assert pair(sandbox) == OLDER


def test_a_conflict_that_no_pair_cures_is_told_of_the_first(sandbox, installer, install):
    pins = write(sandbox.folder / "pins.txt", "helper<0.1")
    error = install(status=1, PIP_CONSTRAINT=pins)["error"]
    assert "the versions conflict" in error["message"]
    assert "helper" in error["details"]
    assert "1.5.1" not in error["details"]
    assert sandbox.packages() == {}


RETRY = (
    "WARNING: Retrying (Retry(total=0, connect=None)) after connection broken by "
    "'NewConnectionError(Connection refused)': /simple/torch/\n"
)


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (f"{RETRY}ERROR: Cannot install a and b\nERROR: ResolutionImpossible", "versions conflict"),
        (f"{RETRY}ERROR: no a (from versions: 1.0)\nERROR: No matching distribution", "on offer"),
        (
            f"{RETRY}ERROR: no a (from versions: none)\nERROR: No matching distribution",
            "connection",
        ),
        (f"{RETRY}ERROR: [Errno 13] Permission denied: '/env'", "could not be written"),
        (
            "error: No solution found\nhint: An index URL was not queried (401 Unauthorized)",
            "login",
        ),
        ("ERROR: HTTP error 403 while getting https://a.invalid/a.whl", "login"),
        ("error: Failed to fetch\n cause: tunnel error: proxy authentication required", "proxy"),
    ],
)
def test_an_installers_failure_gets_its_true_cause(output, cause):
    error = explain_installer("resolve", 1, output)
    assert cause in error.message
    assert isinstance(error, Unresolvable) == (cause in ("versions conflict", "on offer"))


def test_a_build_that_says_timed_out_has_no_index_to_blame():
    assert "index" not in explain("build", 1, "error: lock timed out").message


@pytest.mark.parametrize("place", ["variable", pytest.param("pip.conf", marks=pytest.mark.slow)])
def test_an_environments_pins_do_not_bind_our_own_dependencies(sandbox, place):
    sandbox.make_env()
    pins = write(sandbox.folder / "pins.txt", "packaging==24.2")
    config = write(sandbox.folder / "pip.conf", f"[install]\nconstraint = {pins}")
    setting = {"PIP_CONSTRAINT": pins} if place == "variable" else {"PIP_CONFIG_FILE": config}
    sandbox.run(
        "install_executorch.py", "--version", status=2, python=sandbox.env / "bin/python", **setting
    )
    assert list(sandbox.cache.glob("tools-v1/*/packaging"))


def test_our_own_dependencies_come_through_uv_where_only_it_has_the_mirror(sandbox, closed_port):
    sandbox.use("uv")
    sandbox.make_env()
    mirror = {"PIP_INDEX_URL": closed_port, "UV_DEFAULT_INDEX": f"{sandbox.index.url}/simple"}
    sandbox.run("install_executorch.py", "--clean", python=sandbox.env / "bin/python", **mirror)


@pytest.mark.parametrize(
    ("tool", "setting"),
    [
        ("uv", "UV_CONSTRAINT"),
        ("uv", "UV_CONFIG_FILE"),
        pytest.param("pip", "PIP_CONSTRAINT", marks=pytest.mark.slow),
    ],
)
def test_an_environments_pins_do_not_bind_the_builds_tools(sandbox, tool, setting):
    sandbox.check_out()
    sandbox.use(tool)
    text = "ninja<1\ntorch<2.15"
    if setting == "UV_CONFIG_FILE":
        text = f"constraint-dependencies = {text.split()}\n[[index]]\ndefault = true\n"
        text += f'url = "{sandbox.index.url}/simple"'
    pins = write(sandbox.folder / "pins", text)
    wheels = sandbox.buildkit("wheelhouse", sandbox.folder / "house", "-m", **{setting: pins})[
        "wheels"
    ]
    assert {"ninja-1.13.0-py3-none-any.whl", "executorch-1.5.1-py3-none-any.whl"} <= {*wheels}


@pytest.mark.parametrize(
    "table",
    [
        '[tool.uv.index]\nurl = "x"',
        '[[tool.uv.index]]\nname = "x"',
        '[tool.uv]\nindex = "x"',
        '[tool.uv]\nindex-url = ["x"]',
        '[tool.uv]\nfind-links = "x"',
        "[tool.uv]\nconstraint-dependencies = [1]",
        "[[tool.uv.pip]]",
        "[tool.uv.pip]\nextra-index-url = 3",
        "[[tool.uv]]",
    ],
)
def test_a_mistyped_uv_table_is_passed_over_in_a_project_and_named_in_uv_toml(
    tmp_path, monkeypatch, table
):
    monkeypatch.chdir(tmp_path)
    for name in [each for each in os.environ if each.startswith("UV_")]:
        monkeypatch.delenv(name)
    before = uv_settings()
    write(tmp_path / "pyproject.toml", table)
    assert uv_settings() == before
    if table != "[[tool.uv]]":
        write(tmp_path / "uv.toml", table.replace("[tool.uv]", "").replace("tool.uv.", ""))
        with pytest.raises(UsageError, match=r"uv\.toml has a value for"):
            uv_settings()


@pytest.mark.parametrize("files", [{"a": "-c a\n" * 99}, {"a": "-r b", "b": "-c ./link"}])
def test_constraints_that_include_themselves_are_refused(sandbox, files):
    for name, text in files.items():
        write(sandbox.folder / name, text)
    (sandbox.folder / "link").symlink_to("a")
    error = sandbox.buildkit("plan", status=2, PIP_CONSTRAINT=sandbox.folder / "a")["error"]
    assert "includes itself" in error["message"]


def test_constraints_that_are_included_many_times_are_read_once(sandbox):
    for level in range(30):
        write(sandbox.folder / str(level), f"-c {level + 1}\n" * 9)
    write(sandbox.folder / "30", '-c "${TEAM}"')
    team = write(sandbox.folder / "our pins", "torch<2.15")
    made = sandbox.buildkit("plan", PIP_CONSTRAINT=sandbox.folder / "0", TEAM=team)
    assert made["torch"]["version"] == "2.14.1"
