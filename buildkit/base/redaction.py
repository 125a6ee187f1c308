"""Takes the secrets out of URLs, in every text that a user may attach to a report.

Private indexes take a token as a login, in the query, or as a part of the path. A token has no
one shape, so a part of a path is shown only where it is known not to be one.
"""

import re

HIDDEN = "****"

_REST = r"""(?P<path>/[^\s"'`<>\\?#]*)?(?P<query>\?[^\s"'`<>\\#]+)?"""
_LOGIN = re.compile(r'(?<=://)[^/\s"]+@')
_URL = re.compile(r"""(?P<start>https?://(?:\*+@)?(?P<host>[^\s"'`<>\\/?#]+))""" + _REST, re.I)
# Where pip reports a failed connection, it leaves out the host.
_BARE_PATH = re.compile(r"(?P<start>with url: |': )(?P<host>)(?=/)" + _REST)
_RETRIES = ("Retrying (", "Max retries exceeded")

_PUBLIC_HOST = re.compile(
    r"([\w-]+\.)*(pypi\.org|pythonhosted\.org|pytorch\.org|pypa\.io|astral\.sh|huggingface\.co)"
)
_NO_TOKEN = re.compile(
    r"[a-z+]{0,8}|cu\d+|artifactory|repository|\*+|.+\.(whl|tar\.gz|zip|metadata|html|txt)"
)
_LISTS_PROJECTS = re.compile(r"\+?simple|cpu|cu\d+")
_PROJECT = re.compile(r"[a-z]{1,14}\d{0,2}([-_.][a-z]{1,14}\d{0,2})*")


def _redacted_path(path: str) -> str:
    parts = path.split("/")

    def is_shown(part: str, before: str) -> bool:
        is_project = _LISTS_PROJECTS.fullmatch(before) and _PROJECT.fullmatch(part)
        return bool(is_project or _NO_TOKEN.fullmatch(part))

    pairs = zip(parts, ["", *parts], strict=False)
    return "/".join(part if is_shown(part, before) else HIDDEN for part, before in pairs)


def _redacted_url(url: re.Match[str]) -> str:
    whole = url["query"] or url["path"] or ""
    punctuation = whole[len(whole.rstrip(".,;:)]")) :]  # of the sentence around it
    path = (url["path"] or "").removesuffix("" if url["query"] else punctuation)
    shown = path if _PUBLIC_HOST.fullmatch(url["host"]) else _redacted_path(path)
    return f"{url['start']}{shown}{f'?{HIDDEN}' if url['query'] else ''}{punctuation}"


def redacted(text: str) -> str:
    text = _URL.sub(_redacted_url, _LOGIN.sub(f"{HIDDEN}@", text))
    return "\n".join(
        _BARE_PATH.sub(_redacted_url, line) if any(each in line for each in _RETRIES) else line
        for line in text.split("\n")
    )
