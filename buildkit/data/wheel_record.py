"""What went into a wheel of the delegate. The wheel carries it in its .dist-info folder."""

import dataclasses
import fnmatch
import json
import re
import zipfile
from dataclasses import dataclass, field

FORMAT = 1
FILE = "buildkit.json"
_MAX_BYTES = 1 << 16
SAMPLES = "executorch_aoti/samples"  # a folder for each device, as `verify --program` takes them


def _all_match(pattern: str, values: object) -> bool:
    return isinstance(values, tuple) and all(
        isinstance(each, str) and re.fullmatch(pattern, each, re.DOTALL) for each in values
    )


@dataclass(frozen=True)
class Record:
    version: str
    sources: str  # their digest
    executorch: str
    torch: str
    compiler: str
    cuda: str | None = None
    architectures: tuple[str, ...] = ()  # as CMake spells them
    settings: dict[str, str] = field(default_factory=dict)  # CMake options and compiler flags
    packages: dict[str, str] = field(default_factory=dict)  # headers and tools, by version
    requires: tuple[str, ...] = ()  # all that running needs, of which none needs another package
    portable: bool = False  # `buildkit wheel` made it, and not an install for its own use
    samples: tuple[str, ...] = ()  # the code of its programs: "cpu", and architectures such as "90"

    def __post_init__(self) -> None:
        tables = (self.settings, self.packages)
        sound = (
            _all_match(r"\d[\w.+]*", (self.version, self.executorch, self.torch, self.cuda or "0"))
            and _all_match(r"\d{2,3}[af]?(-real|-virtual)?", self.architectures)
            and _all_match(r"[a-z][a-z\d-]*([<>=]=\d[\w.]*\*?)?", self.requires)
            and _all_match(r"cpu|\d{2,3}", self.samples)
            and _all_match(".*", (self.sources, self.compiler))
            and all(
                isinstance(each, dict) and _all_match(".*", (*each.values(),)) for each in tables
            )
        )
        if not sound:
            raise ValueError("a field has a value that it cannot have")

    @property
    def vendor_requires(self) -> tuple[str, ...]:
        return tuple(each for each in self.requires if each.startswith("nvidia-"))

    @property
    def host_requires(self) -> tuple[str, ...]:
        return tuple(each for each in self.requires if each not in self.vendor_requires)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=2) + "\n"

    @classmethod
    def from_json(cls, data: bytes) -> "Record":
        """Raises ValueError, with words that follow "its record"."""
        try:
            said = json.loads(data)
            if said.pop("format") == FORMAT:
                lists = {name: (*each,) for name, each in said.items() if isinstance(each, list)}
                return cls(**said | lists)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError("is damaged") from error
        raise ValueError("is of a newer buildkit")


def read_record(archive: zipfile.ZipFile) -> Record:
    for name in fnmatch.filter(archive.namelist(), f"*.dist-info/{FILE}"):
        with archive.open(name) as file:
            return Record.from_json(file.read(_MAX_BYTES))
    raise ValueError("is missing, so buildkit did not make it")


def local_version(cuda: str | None, executorch: str, architectures: tuple[str, ...]) -> str:
    """As in cu130.et1.5.1.sm80.90ptx, so that wheels which differ can lie in one folder."""
    code = (each.partition("-")[0] + "ptx" * ("-real" not in each) for each in architectures)
    device = f"cu{cuda.replace('.', '')}" if cuda else "cpu"
    return f"{device}.et{executorch}" + f".sm{'.'.join(code)}" * bool(architectures)
