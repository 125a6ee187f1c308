import os

import pytest

from tests.cmake.test_visibility import library, refused

CHECKED = "buildkit_check_includes()"
FROM_THE_TOP = 'target_include_directories(app PRIVATE "${CMAKE_SOURCE_DIR}")'
EDGE = ("//app:app", "//lib:lib")


def configure(project, text, lib="", app="", top=CHECKED, files=None):
    """`text` is the source of `app`, which does not link `lib`."""
    return project.configure(
        {"": top, "lib": library("lib", lib), "app": library("app", app) + FROM_THE_TOP},
        files={"lib/a.h": "", "lib/detail/b.h": "", "app/x.cpp": text} | (files or {}),
    )


@pytest.mark.parametrize(
    "line",
    [
        '#include "lib/a.h"',
        "#include <lib/a.h>",
        '#include "../lib/a.h"',
        '#include "lib/detail/b.h"',
        '\ufeff#include "lib/a.h"',
        'int a[1]; // [\r\n#if 0\r\n  #  include"lib/a.h"  // why; é\r\n#endif',
    ],
)
def test_an_include_of_a_private_header_fails(project, line):
    result = configure(project, line)
    assert refused(result) == [EDGE]
    assert f"{project.source}/app/x.cpp includes {project.source}/lib/" in result.stdout


@pytest.mark.parametrize(
    ("lib", "app", "edges"),
    [
        ("VISIBILITY //app:", "", []),
        ("VISIBILITY PUBLIC", "WITHIN_VIEW //lib:", []),
        ("VISIBILITY PUBLIC", "WITHIN_VIEW //other:", [EDGE]),
    ],
)
def test_both_lists_decide(project, lib, app, edges):
    assert refused(configure(project, '#include "lib/a.h"', lib, app)) == edges


def test_what_is_not_another_packages_passes(project):
    text = '#include <vector>\n#include "own.h"\n#include "absent.h"\n// #include "lib/a.h"\n'
    assert refused(configure(project, text, files={"app/own.h": '#include "own.h"'})) == []


def test_a_header_is_judged_as_its_own_package(project):
    files = {"lib/a.h": '#include "app/own.h"', "app/own.h": ""}
    result = configure(project, '#include "lib/a.h"', "VISIBILITY PUBLIC", files=files)
    assert refused(result) == [("//lib:lib", "//app:app")]


def test_a_header_that_comes_through_a_dependency_is_found(project):
    packages = {
        "": CHECKED,
        "lib": library("lib", "VISIBILITY //mid:")
        + "target_sources(lib PUBLIC FILE_SET HEADERS FILES a.h)",
        "mid": library("mid", "EXPORTED_DEPS lib VISIBILITY PUBLIC"),
        "app": library("app", "DEPS mid"),
    }
    files = {"lib/a.h": "", "app/x.cpp": "#include <a.h>"}
    assert refused(project.configure(packages, files=files)) == [EDGE]


def test_a_project_that_does_not_ask_is_not_checked(project):
    assert refused(configure(project, '#include "../lib/a.h"', top="")) == []


def test_an_include_that_is_added_later_fails_the_build(project):
    assert refused(configure(project, "")) == []
    project.compile()
    (source := project.source / "app/x.cpp").write_text('#include "lib/a.h"\n')
    later = (project.build / "build.ninja").stat().st_mtime + 0.01
    os.utime(source, (later, later))
    with pytest.raises(AssertionError, match="//app:app may not depend on //lib:lib"):
        project.compile()
