"""The parts of a file's URL."""

from urllib.parse import unquote, urlsplit


def filename_of(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
