"""The probes, against stand-in tools that print what the real ones do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.base.errors import Refusal, UsageError
from buildkit.data.facts import Compiler, Gpu
from buildkit.probing import gpu, system
from buildkit.probing.compilers import identify, probe_compilers
from buildkit.probing.indexes import IndexReader
from buildkit.probing.pip_settings import pip_settings
from buildkit.probing.python import probe_python, target_prefix
from buildkit.probing.running import Answer, ask
from buildkit.probing.smoke_tests import try_libstdcxx
from buildkit.probing.toolkits import probe_toolkits
from tests.installer import machines
from tests.installer.sandbox import script, smi_script, stand_in_toolkit, tool


@pytest.fixture
def path(tmp_path, monkeypatch):
    """An empty PATH, on a machine whose own GPU and toolkits are out of sight."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "sleep").symlink_to(tool("sleep"))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("BUILDKIT_CUDA_ROOTS", "")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "_OFF_PATH", (str(tmp_path / "wsl"),))
    monkeypatch.setattr(gpu, "_ask_library", lambda: None)
    return folder


@pytest.mark.parametrize(
    ("version", "banner", "cuda"),
    [
        ("610.47", "NVIDIA-SMI 610.47   KMD Version: 610.47   CUDA UMD Version: 13.3", "13.3"),
        ("570.86.15", "Driver Version: 570.86.15   CUDA Version: 12.8", "12.8"),
        ("580.65", "a banner that nobody has seen yet", None),
    ],
)
def test_the_driver_is_read_whatever_its_banner(path, version, banner, cuda):
    script(path / "nvidia-smi", smi_script("RTX 5090, 12.0", driver=version, banner=banner))
    found = gpu.probe_driver()
    assert (found.state, found.version, found.cuda) == ("working", version, cuda)
    assert found.gpus == (Gpu("RTX 5090", 120),)


@pytest.mark.parametrize(
    ("body", "state"),
    [
        ("echo No devices were found; exit 6", "working"),
        ("echo Failed to initialize NVML: Driver/library version mismatch; exit 18", "broken"),
        ('echo "NVIDIA-SMI has failed because it couldn\'t communicate"; exit 9', "broken"),
        ("echo Unable to determine the device handle for GPU0: Unknown Error; exit 15", "broken"),
        ("echo Words that a later driver chooses; exit 8", "broken"),
        ("exit 12", "broken"),
        ("echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2", "unknown"),
        ("echo hello, world, and, more", "unknown"),
        ("printf '\\377\\376\\0'", "unknown"),
        ("kill -SEGV $$", "unknown"),
        ("exit 0", "unknown"),
    ],
)
def test_no_gpu_a_broken_driver_and_no_answer_are_three_results(path, body, state):
    script(path / "nvidia-smi", body)
    found = gpu.probe_driver()
    assert (found.state, found.gpus) == (state, ())


def test_a_stalled_nvidia_smi_is_given_up_on(path, monkeypatch):
    monkeypatch.setattr(gpu, "TIME_LIMIT", 0.3)
    script(path / "nvidia-smi", "sleep 600 & wait")
    assert "gave no answer" in gpu.probe_driver().detail


def test_a_child_that_outlives_a_tool_does_not_hold_up_its_answer(path):
    assert ask([script(path / "tool", "sleep 5 & echo done")], limit=4).text == "done\n"


def test_a_missing_field_is_unknown_and_a_warning_is_skipped(path):
    script(
        path / "nvidia-smi", "echo 'WARNING: infoROM is corrupted'\n" + smi_script("Orin, [N/A]")
    )
    assert gpu.probe_driver().gpus == (Gpu("Orin", None),)


def test_a_corrupted_inforom_does_not_hide_the_gpu():
    answer = Answer(14, "WARNING: infoROM is corrupted at gpu 0000:01:00.0\nA100, 8.0, 580.1\n")
    assert gpu.read_smi(answer, "", None).gpus == (Gpu("A100", 80),)


def test_nvidia_smi_is_found_off_path_as_on_wsl(path):
    assert gpu.probe_driver().state == "absent"
    script(path.parent / "wsl/nvidia-smi", smi_script("RTX 4090, 8.9"))
    assert gpu.probe_driver().gpus == (Gpu("RTX 4090", 89),)


@pytest.mark.parametrize(
    ("setting", "visible"),
    [
        ("1", "-+-"),
        ("2,0", "+-+"),
        ("", "---"),
        ("-1", "---"),
        ("0,7,1", "+--"),
        ("GPU-10a", "-+-"),
    ],
)
def test_cuda_visible_devices(path, monkeypatch, setting, visible):
    script(path / "nvidia-smi", smi_script("A, 6.1", "B, 9.0", "C, 9.0"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert "".join("+" if each.visible else "-" for each in gpu.probe_driver().gpus) == visible


def test_the_driver_library_is_asked_where_there_is_no_nvidia_smi(tmp_path, monkeypatch):
    source = """#include <string.h>
        extern "C" {
        int cuInit(unsigned) { return 0; }
        int cuDriverGetVersion(int* version) { *version = 12060; return 0; }
        int cuDeviceGetCount(int* count) { *count = 1; return 0; }
        int cuDeviceGet(int* device, int) { *device = 0; return 0; }
        int cuDeviceGetName(char* name, int, int) { strcpy(name, "Orin"); return 0; }
        int cuDeviceGetAttribute(int* out, int what, int) { *out = what == 75 ? 8 : 7; return 0; }
        }"""
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    found = gpu._ask_library()
    assert (found.cuda, found.gpus) == ("12.6", (Gpu("Orin", 87),))


def test_every_nvcc_on_path_is_found_in_order(path, tmp_path, monkeypatch):
    roots = [stand_in_toolkit(tmp_path / each, each).parent for each in ("11.5", "13.0")]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [*roots, roots[0]])))
    assert [each.version for each in probe_toolkits({}, tmp_path / "env")] == ["11.5", "13.0"]


@pytest.mark.parametrize("behind", ["link", "wrapper"])
@pytest.mark.parametrize(
    ("include", "cudart"),
    [
        ("include", "lib64/libcudart.so"),
        ("targets/x86_64-linux/include", "targets/x86_64-linux/lib/libcudart.so"),
        ("include", "lib/libcudart.so.13"),
        ("include", "lib/x64/cudart.lib"),
    ],
)
def test_one_whole_toolkit_is_found_in_any_layout(path, tmp_path, behind, include, cudart):
    nvcc = stand_in_toolkit(tmp_path / "cuda é", "13.0", include, cudart)
    if behind == "link":
        (path / "nvcc").symlink_to(nvcc)
    else:
        script(path / "nvcc", f'exec "{nvcc}" "$@"')
    (found,) = probe_toolkits({}, tmp_path / "cuda é")
    assert (found.root, found.missing) == (str(tmp_path / "cuda é"), ())


def test_a_partial_toolkit_and_a_variable_that_points_nowhere(path, tmp_path):
    stand_in_toolkit(tmp_path / "cuda", "13.0", cudart="nothing")
    settings = {"CUDA_HOME": str(tmp_path / "cuda"), "CUDACXX": str(tmp_path / "gone")}
    lost, partial = probe_toolkits(settings, tmp_path / "env")
    assert (lost.origin, lost.version) == ("CUDACXX", None)
    assert (partial.origin, partial.missing) == ("CUDA_HOME", ("cudart",))


def test_nvcc_in_another_code_page(path, tmp_path):
    script(path / "nvcc", "printf '\\271\\244\\276\\337 \\260\\346\\261\\276 12.8, V12.8.93\\r\\n'")
    assert probe_toolkits({}, tmp_path / "env")[0].version == "12.8"


@pytest.mark.parametrize(
    ("data", "family", "number"),
    [
        (b"Microsoft (R) C/C++ Optimizing Compiler Version 19.50.35717 for x64", "msvc", 1950),
        ("用于 x64 的 Microsoft (R) C/C++ 优化编译器 19.44.35207.1 版".encode("gbk"), "msvc", 1944),
        (
            "Оптимизирующий Microsoft (R) C/C++ версии 19.29.30159 для x64".encode("cp866"),
            "msvc",
            1929,
        ),
        (
            b"#define __GNUC__ 4\n#define __clang_major__ 18\n#define __clang_minor__ 1\n",
            "clang",
            18,
        ),
        (b"g++ (Ubuntu 14.2.0-4ubuntu2~24.04) 14.2.0", "gcc", 14),
        (b"command not found", None, 0),
    ],
)
def test_a_compiler_is_known_by_its_number_in_any_language(data, family, number):
    found = identify(Compiler("c", None), data.decode(errors="replace"))
    assert (found.family, found.number) == (family, number)


def test_compilers_are_found_once_each_and_a_setting_may_have_a_launcher(tmp_path, monkeypatch):
    real = tool("g++")
    version = subprocess.check_output([real, "-dumpfullversion"], text=True)
    for name in ("g++", "c++"):
        (tmp_path / name).symlink_to(real)
    script(tmp_path / "g++-16", "echo '#define __GNUC__ 16'")
    monkeypatch.setenv("PATH", str(tmp_path))
    named, default, other = probe_compilers({"CXX": "ccache g++ -m64"})
    assert (named.path, named.flags) == (str(tmp_path / "g++"), ("-m64",))
    assert version.startswith(default.version)
    assert other.number == 16


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {"a/memory.max": "4294967296", "a/b/memory.max": "max", "a/b/cpu.max": "50000 100000"},
        ),
        ("0::/", {"memory.max": "4294967296", "cpu.max": "100000 100000"}),
        (
            "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x",
            {
                "memory/memory.limit_in_bytes": "4294967296",
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_cgroups_limits_count(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": membership, "proc/meminfo": "MemTotal: 264000000 kB"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = system.probe_system(tmp_path)
    assert (found.memory_mib, found.cpus) == (4096, 1)


def test_the_target_is_the_flag_then_our_own_then_the_active_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIRTUAL_ENV", "/active")
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert target_prefix(Path("a/../b")) == tmp_path / "b"
    assert target_prefix(None) == tmp_path
    (tmp_path / "pipx_metadata.json").touch()
    assert target_prefix(None) == Path("/active")
    monkeypatch.delenv("VIRTUAL_ENV")
    assert target_prefix(None) == tmp_path / ".venv"
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "uv/archive-v0/a1b2"))  # as under uvx
    assert target_prefix(None) == tmp_path / ".venv"


def test_an_environment_is_read_through_its_own_path_and_nothing_is_imported(sandbox):
    sandbox.make_env()
    (sandbox.site() / "torch-2.11.0.dist-info").mkdir()
    script(sandbox.site() / "torch/version.py", "raise SystemExit\ncuda: Optional[str] = '13.0'")
    found = probe_python(sandbox.env)
    assert found.executable == str(sandbox.env / "bin/python")
    assert (found.torch.version, found.torch.cuda) == ("2.11.0", "13.0")


def test_a_folder_that_is_no_environment_is_left_alone(tmp_path):
    assert probe_python(tmp_path).state == "new"
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UsageError, match="neither a Python environment nor an empty folder"):
        probe_python(tmp_path)
    (tmp_path / "pyvenv.cfg").touch()
    with pytest.raises(Refusal, match="is gone"):
        probe_python(tmp_path)


def test_condas_older_libstdcxx_is_noticed(tmp_path):
    facts, compiler = machines.python(prefix=str(tmp_path)), Compiler(tool("g++"), "gcc")
    assert try_libstdcxx(facts, compiler) is None
    for number, passes in ((19, False), (99, True)):
        script(tmp_path / "lib/libstdc++.so.6", f"GLIBCXX_3.4.9 GLIBCXX_3.4.{number}")
        assert try_libstdcxx(facts, compiler).passed is passes


@pytest.mark.parametrize("winner", range(1, 6))
def test_pips_settings_are_read_in_pips_own_order(sandbox, monkeypatch, winner):
    sandbox.make_env()
    chosen = sandbox.folder / "chosen.conf"
    places = [
        "xdg/pip/pip.conf",
        "home/.pip/pip.conf",
        "home/.config/pip/pip.conf",
        "env/pip.conf",
        chosen,
    ]
    for number, place in enumerate(places[:winner]):
        (sandbox.folder / place).parent.mkdir(parents=True, exist_ok=True)
        (sandbox.folder / place).write_text(f"[global]\r\nindex_url = https://{number}.invalid\r\n")
    variables = {"HOME": sandbox.folder / "home", "XDG_CONFIG_DIRS": sandbox.folder / "xdg"}
    for name in ("PIP_INDEX_URL", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {**variables, "PIP_CONFIG_FILE": chosen}.items():
        monkeypatch.setenv(name, str(value))
    command = [sys.executable, "-m", "pip", "--python", sandbox.env, "install", "--help"]
    ours = pip_settings(sandbox.env)["index-url"]
    assert ours == f"https://{winner - 1}.invalid"
    assert ours in "".join(subprocess.check_output(command, text=True).split())


def test_an_index_page_is_read_as_html(tmp_path):
    (tmp_path / "index.html").write_text(
        """<BASE href="https://files.invalid/x/"><A HREF=a.whl>a</A><!-- <a href="old.whl"> -->
        <a data-requires-python='>=3.10' href = "../b.whl?x=1&amp;y=2">b</a>
        <a href="yanked.whl" data-yanked>c</a>"""
    )
    links = IndexReader(machines.machine()).links(str(tmp_path))
    assert links == ["https://files.invalid/x/a.whl", "https://files.invalid/b.whl?x=1&y=2"]
