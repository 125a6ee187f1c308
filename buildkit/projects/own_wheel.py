"""A wheel of this very buildkit, from a checkout or an installed copy, with no index or tool."""

from pathlib import Path

import buildkit
from buildkit.base import locations
from buildkit.base.sources import files_under, sources
from buildkit.base.toml_files import read_toml
from buildkit.base.wheel_file import write_wheel


def _metadata() -> dict[str, str]:
    project = read_toml(locations.source_root() / "pyproject.toml")["project"]
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", project["name"]),
        ("Version", buildkit.__version__),
        ("License", project["license"]),
        ("Requires-Python", project["requires-python"]),
        *(("Requires-Dist", each) for each in project["dependencies"]),
    ]
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    return {
        "METADATA": "".join(f"{name}: {value}\n" for name, value in fields),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in groups.items()
        ),
    }


def write_own_wheel(folder: Path) -> Path:
    stem, root = f"executorch_buildkit-{buildkit.__version__}", locations.source_root()
    carried = sources(root) | files_under(root, "pyproject.toml", "LICENSE")
    files = files_under(Path(buildkit.__file__).parents[1], "buildkit")
    files |= {f"buildkit/sources/{name}": data for name, data in carried.items()}
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in _metadata().items()}
    folder.mkdir()
    return write_wheel(folder / f"{stem}-py3-none-any.whl", files)
