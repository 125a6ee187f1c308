import re

import pytest

SECRET = "buildkit_library(secret STATIC SOURCES x.cpp)\nadd_library(ns::secret ALIAS secret)\n"
USER = "buildkit_library(user STATIC SOURCES x.cpp)\n"


def library(name, arguments=""):
    return f"buildkit_library({name} STATIC SOURCES x.cpp {arguments})\n"


def refused(result):
    """The edges that the configure step refused. It must fail for those and for nothing else."""
    edges = re.findall(r"(//.*) may not depend on (//.*)", result.stdout)
    assert (result.returncode != 0) == bool(edges), result.stdout
    return edges


# A pattern, the package of a target named `t`, and whether the pattern matches that target.
PATTERNS = [
    ("PUBLIC", "a", True),
    ("//b:c PUBLIC", "a", True),
    ("//...", "a/b", True),
    ("//a/...", "a", True),
    ("//a/...", "a/b/c", True),
    ("//a/...", "ab", False),
    ("//a/...", "b/a", False),
    ("//a/b/...", "a", False),
    ("//a:", "a", True),
    ("//a:", "a/b", False),
    ("//a:", "ab", False),
    ("//a:t", "a", True),
    ("//a:t", "a/b", False),
    ("//a:t2", "a", False),
    ("//a:T", "a", False),
    ("//b: //a:", "a", True),
    ("//:", "", True),
    ("//:t", "", True),
    ("//:", "a", False),
    ("//a/...", "", False),
    ("//a.b/...", "axb", False),
    ("//c++/...", "c++/x", True),
    ('"//my code/..."', "my code/é", True),
]


@pytest.mark.parametrize(("pattern", "package", "matches"), PATTERNS)
def test_visibility_pattern(project, pattern, package, matches):
    result = project.configure(
        {"lib": library("lib", f"VISIBILITY {pattern}"), package: library("t", "DEPS lib")}
    )
    assert refused(result) == ([] if matches else [(f"//{package}:t", "//lib:lib")])


@pytest.mark.parametrize(("pattern", "package", "matches"), PATTERNS)
def test_within_view_pattern(project, pattern, package, matches):
    result = project.configure(
        {
            package: library("t", "VISIBILITY PUBLIC"),
            "app": library("app", f"DEPS t WITHIN_VIEW {pattern}"),
        }
    )
    assert refused(result) == ([] if matches else [("//app:app", f"//{package}:t")])


@pytest.mark.parametrize("package", ["b", "a/child", ""])
@pytest.mark.parametrize("declaration", ["", "VISIBILITY"])
def test_private_by_default(project, package, declaration):
    result = project.configure(
        {"a": library("secret", declaration), package: library("user", "DEPS secret")}
    )
    assert refused(result) == [(f"//{package}:user", "//a:secret")]


def test_sharing_a_package_overrides_both_lists(project):
    code = library("low", "VISIBILITY //b:") + library("top", "DEPS low WITHIN_VIEW //b:")
    assert refused(project.configure({"a": code})) == []


def test_within_view_grants_nothing(project):
    result = project.configure({"a": SECRET, "b": library("user", "DEPS secret WITHIN_VIEW //a:")})
    assert refused(result) == [("//b:user", "//a:secret")]


def test_only_direct_edges_count(project):
    result = project.configure(
        {
            "low": SECRET + library("mid", "EXPORTED_DEPS secret VISIBILITY PUBLIC"),
            "top": library("top", "DEPS mid WITHIN_VIEW //low:mid"),
        }
    )
    assert refused(result) == []
    assert project.graph()["//top:top"]["deps"] == ["//low:mid"]


LINKED = [
    "PRIVATE secret",
    "PUBLIC secret",
    "INTERFACE secret",
    "PRIVATE ns::secret",
    "PRIVATE debug secret",
    "PRIVATE $<BUILD_INTERFACE:secret>",
    "INTERFACE $<LINK_ONLY:ns::secret>",
    "PRIVATE $<$<CONFIG:Never>:secret>",
    'PRIVATE "$<$<AND:$<BOOL:1>,$<PLATFORM_ID:Linux>>:m;secret;dl>"',
    "PRIVATE $<IF:$<CONFIG:Debug>,m,secret>",
    "PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,secret>",
    "PRIVATE $<LINK_GROUP:RESCAN,m,secret>",
    "PRIVATE $<TARGET_NAME_IF_EXISTS:secret>",
    "PRIVATE -Wl,$<TARGET_FILE:secret>",
    "PRIVATE sec$<1:ret>",
    "PRIVATE secret$<$<CONFIG:Never>:_debug>",
]
EDGES = [f"target_link_libraries(user {items})" for items in LINKED] + [
    "set_property(TARGET user APPEND PROPERTY LINK_LIBRARIES secret)",
    "set_property(TARGET user PROPERTY INTERFACE_LINK_LIBRARIES_DIRECT secret)",
    "target_sources(user PRIVATE $<TARGET_OBJECTS:secret>)",
    "target_link_options(user PRIVATE $<TARGET_FILE:secret>)",
    "target_include_directories(user PRIVATE $<TARGET_PROPERTY:secret,SOURCE_DIR>)",
]


@pytest.mark.parametrize("edge", EDGES)
def test_every_way_to_add_an_edge_is_checked(project, edge):
    assert refused(project.configure({"a": SECRET, "b": USER + edge})) == [
        ("//b:user", "//a:secret")
    ]
    visible = SECRET + "buildkit_visibility(secret VISIBILITY //b:user)"
    assert refused(project.configure({"a": visible, "b": USER + edge})) == []


@pytest.mark.parametrize(
    "epilogue",
    [
        "target_link_libraries(user PRIVATE secret)",
        "cmake_language(DEFER CALL target_link_libraries user PRIVATE secret)",
    ],
)
def test_an_edge_added_last_from_another_directory(project, epilogue):
    result = project.configure({"b": USER, "a": SECRET}, epilogue=epilogue)
    assert refused(result) == [("//b:user", "//a:secret")]


@pytest.mark.parametrize(
    "user",
    [
        "add_library(user STATIC x.cpp)\ntarget_link_libraries(user PRIVATE secret)",
        "link_libraries(secret)\nadd_library(user STATIC x.cpp)",
        "add_library(user INTERFACE IMPORTED GLOBAL)\ntarget_link_libraries(user INTERFACE secret)",
        "add_library(user INTERFACE IMPORTED)\ntarget_link_libraries(user INTERFACE secret)\n"
        "buildkit_library(real STATIC SOURCES x.cpp DEPS user)",
        "buildkit_library(user INTERFACE DEPS secret)",
        "buildkit_executable(user SOURCES x.cpp DEPS secret)",
    ],
)
def test_every_kind_of_dependent_is_checked(project, user):
    assert refused(project.configure({"a": SECRET, "b": user})) == [("//b:user", "//a:secret")]


def test_a_target_that_never_opted_in_is_visible(project):
    result = project.configure(
        {"a": "add_library(plain STATIC x.cpp)", "b": library("user", "DEPS plain")}
    )
    assert refused(result) == []


@pytest.mark.parametrize("scope", ["", "GLOBAL"])
@pytest.mark.parametrize(
    ("view", "allowed"),
    [("//third_party/...", True), ("//third_party/zip:zip", True), ("//b/...", False)],
)
def test_imported_targets_are_third_party(project, scope, view, allowed):
    code = f"add_library(Zip::zip INTERFACE IMPORTED {scope})\n"
    result = project.configure({"b": code + library("user", f"DEPS Zip::zip WITHIN_VIEW {view}")})
    assert refused(result) == ([] if allowed else [("//b:user", "//third_party/zip:zip")])


@pytest.mark.parametrize(
    "item", ["$<LOWER_CASE:SECRET>", "$<TARGET_PROPERTY:secret,NAME>", "$<1:$<JOIN:sec,ret>>"]
)
def test_a_computed_name_is_refused(project, item):
    result = project.configure({"a": SECRET, "b": library("user", f"DEPS {item}")})
    assert result.returncode != 0
    assert f"//b:user links {item}" in result.stdout


def test_a_computed_condition_is_fine(project):
    code = library("user", "DEPS $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:m>")
    assert refused(project.configure({"b": code})) == []


def test_every_violation_is_reported_with_the_list_to_change(project):
    result = project.configure(
        {
            "a": SECRET + library("narrow", "VISIBILITY //c:"),
            "b": library("one", "DEPS secret") + library("two", "DEPS narrow WITHIN_VIEW //b/..."),
        }
    )
    assert refused(result) == [("//b:one", "//a:secret"), *[("//b:two", "//a:narrow")] * 2]
    assert "The VISIBILITY of secret is empty" in result.stdout
    assert "The VISIBILITY of narrow is //c:." in result.stdout
    assert f"add //b:two to that list in {project.source}/a/CMakeLists.txt" in result.stdout
    assert "The WITHIN_VIEW of two is //b/...." in result.stdout
    assert f"add //a:narrow to that list in {project.source}/b/CMakeLists.txt" in result.stdout


@pytest.mark.parametrize("keyword", ["VISIBILITY", "WITHIN_VIEW"])
@pytest.mark.parametrize(
    "pattern",
    [
        "public",
        "PRIVATE",
        "a:b",
        ":b",
        "/a:",
        "//",
        "//a",
        "//a/",
        "//a/:",
        "//a//b:",
        "//a...",
        "//a/..",
        "//a/.../b",
        "//a/...:b",
        "//a:b:c",
        "//a/*:",
        "//a:b*",
        "//../a:",
        "//./a:",
        "///a:",
        "cell//a:b",
    ],
)
def test_a_malformed_pattern_is_an_error(project, keyword, pattern):
    result = project.configure({"a": library("lib", f"{keyword} //ok: {pattern}")})
    assert result.returncode != 0
    assert re.search(rf"Malformed pattern in the {keyword} of lib:\s+(\S+)", result.stdout)[1] == (
        pattern
    )
