"""`[tool.buildkit]` holds a project's choices, below flags and variables."""

import pytest

from buildkit import cli
from buildkit.base.errors import UsageError
from buildkit.data.settings import VARIABLES


@pytest.fixture
def parsed(tmp_path, monkeypatch):
    """The arguments of a command that is run two folders below a table."""
    for name in (*VARIABLES, "VIRTUAL_ENV", "CONDA_PREFIX", "BUILDKIT_INDEX_BASE"):
        monkeypatch.delenv(name, raising=False)
    (below := tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/pyproject.toml").write_text("not TOML, and not about us")
    monkeypatch.chdir(below)

    def parsed(table, *words, encoding="utf-8"):
        text = f"[tool.buildkit]\n{table}\n"
        (tmp_path / "pyproject.toml").write_text(text, encoding, newline="\r\n")
        return cli._parse(words)

    return parsed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_are_flags_with_paths_from_the_file(parsed, tmp_path, capsys, encoding):
    table = 'cuda = "13.0"\narchitectures = [89, "H100"]\nenv = "my env"\nminimal = true'
    got = parsed(table, "install", encoding=encoding)
    assert (got.cuda, got.architectures, got.minimal) == ((13, 0), ["89", "H100"], True)
    assert got.env == tmp_path / "my env"
    assert "pyproject.toml: --cuda=13.0" in capsys.readouterr().err


def test_flags_and_variables_win(parsed, monkeypatch):
    table = 'cuda = "13.0"\narchitectures = [89]\nchannel = "test"\nenv = "env"'
    got = parsed(table, "plan", "--cpu", "--channel=nightly")
    assert (got.cuda, got.architectures, got.channel) == (None, [], "nightly")
    assert parsed(table, "plan", "--architectures", "90").architectures == ["90"]
    assert parsed(table, "plan", "--no-project").cuda is None
    for name in ("TORCH_CUDA_ARCH_LIST", "CUDA_HOME", "VIRTUAL_ENV"):
        monkeypatch.setenv(name, "set")
    got = parsed(table, "plan")
    assert (got.cuda, got.architectures, got.env, got.channel) == (None, [], None, "test")


def test_a_command_takes_only_the_keys_that_it_has(parsed, tmp_path):
    table = 'runtime = true\ncpu = true\nenv = "env"'
    assert parsed(table, "wheel", "out").cpu
    got = parsed(table, "verify")
    assert (got.env, got.cpu) == (tmp_path / "env", False)


def test_a_list_does_not_swallow_the_commands_folder(parsed):
    assert parsed("architectures = [89]", "wheel", "out").folder.name == "out"


@pytest.mark.parametrize(
    ("table", "told"),
    [
        ("architecture = [89]", "Did you mean architectures"),
        ("cuda = 13.0", "Make it a string"),
        ('cuda = "latest"', "should look like 13.0"),
        ('cpu = true\ncuda = "13.0"', "not allowed with"),
        ('wheelhouse = "absent"', "not a folder"),
        ("cpu = ", "is not TOML"),
    ],
)
def test_a_mistake_names_the_file(parsed, table, told):
    with pytest.raises(UsageError) as raised:
        parsed(table, "install")
    assert "pyproject.toml" in raised.value.message
    assert told in f"{raised.value.message} {raised.value.fix}"
