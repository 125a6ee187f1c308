"""What configuring a large project costs, plainly and with the visibility check.

python -m benchmarks.visibility --targets 1000 10000
"""

import argparse
import random
import resource
import subprocess
import tempfile
from pathlib import Path

MODULES = Path(__file__).absolute().parents[1] / "cmake"
LAYERS, PER_PACKAGE, DEPENDENCIES = 4, 10, 3
PROLOGUES = {
    "plain": "",
    "visibility": "include(Buildkit)",
    "and includes": "include(Buildkit)\nbuildkit_check_includes()",
}


def write_project(root: Path, count: int, prologue: str) -> None:
    """Static libraries in layers. Each links some of the layer below, and includes theirs."""
    per_layer, choose = count // LAYERS, random.Random(0).sample

    def package_of(number: int) -> str:
        return f"layer{number // per_layer}/p{number // PER_PACKAGE}"

    lists: dict[str, str] = {}
    for number in range(LAYERS * per_layer):
        layer, package = number // per_layer, package_of(number)
        below = range((layer - 1) * per_layer, layer * per_layer)
        used = choose(below, DEPENDENCIES) if layer else []
        (root / package).mkdir(parents=True, exist_ok=True)
        (root / package / f"t{number}.h").touch()
        (root / package / f"t{number}.cpp").write_text(
            "".join(f'#include "{package_of(each)}/t{each}.h"\n' for each in used)
        )
        name, links = f"t{number}", " ".join(f"t{each}" for each in used)
        lists[package] = lists.get(package, "") + (
            f"buildkit_library({name} STATIC SOURCES {name}.cpp DEPS {links} "
            f"VISIBILITY //layer{layer + 1}/... WITHIN_VIEW //layer{layer - 1}/...)\n"
            if prologue
            else f"add_library({name} STATIC {name}.cpp)\n"
            f"target_link_libraries({name} PRIVATE {links})\n"
        )
    for package, text in lists.items():
        (root / package / "CMakeLists.txt").write_text(text)
    (root / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.28)\nproject(large CXX)\n{prologue}\n"
        "include_directories(.)\n" + "".join(f"add_subdirectory({each})\n" for each in lists)
    )


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(count: int, prologue: str) -> float:
    """The configure step's processor time. The check has ended by then."""
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), count, prologue)
        command = ["cmake", "-GNinja", "-S.", "-Bbuild", f"-DCMAKE_MODULE_PATH={MODULES}"]
        before = _cpu_seconds()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as cmake:
            if not any("Configuring done" in line for line in cmake.stdout):
                raise SystemExit("CMake failed.")
            cmake.kill()
        return _cpu_seconds() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=int, nargs="+", default=[1000, 10000])
    counts = parser.parse_args().targets
    print(f"| targets | {' | '.join(PROLOGUES)} |\n{'|---' * (len(PROLOGUES) + 1)}|")
    for count in counts:
        seconds = " | ".join(f"{measure(count, each):.1f} s" for each in PROLOGUES.values())
        print(f"| {count:,} | {seconds} |", flush=True)


if __name__ == "__main__":
    main()
