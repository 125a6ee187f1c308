import re
import runpy

from tests.installer.sandbox import ROOT


def test_the_generated_pages_are_not_stale():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `python docs/generate.py`"


def test_troubleshooting_quotes_messages_that_the_code_prints():
    sources = ["buildkit/**/*.py", "backends/**/*.py", "backends/**/*.cpp"]
    code = "".join(file.read_text() for pattern in sources for file in ROOT.glob(pattern))
    joined = re.sub(r'"\s+f?"', "", code)
    quoted = re.findall(r"^\| `([^`]+)`", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert len(quoted) > 30
    assert [each for each in quoted if each not in joined] == []
