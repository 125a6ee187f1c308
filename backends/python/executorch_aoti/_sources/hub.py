"""A model's files on the Hugging Face Hub, all from one commit."""

import contextlib
import http
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from executorch_aoti._errors import Error, InputError

_LOG_IN = "run `hf auth login`"


class Repository:
    """Files are asked for by name, since a mirror need not list them."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self.commit = name, revision
        first = self.file("config.json") or self.file("adapter_config.json")
        if first is None:
            at = f" at the revision {revision!r}" if revision else ""
            place = (
                "the cache, with HF_HUB_OFFLINE,"
                if huggingface_hub.is_offline_mode()
                else "the Hub"
            )
            raise InputError(f"{place} has no config.json for {name}{at}. Check the name")
        self.commit = first.parent.name  # The cache names a snapshot after its commit.

    def file(self, name: str) -> Path | None:
        """None if there is no such file. Offline, the cache is all that there is."""
        with self._explained(name):
            try:
                return Path(huggingface_hub.hf_hub_download(self.name, name, revision=self.commit))
            except errors.RemoteEntryNotFoundError:
                pass
            except errors.LocalEntryNotFoundError as error:
                # A mirror's 404 lacks the Hub's header that says what is missing.
                status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
                if status != http.HTTPStatus.NOT_FOUND and not huggingface_hub.is_offline_mode():
                    raise
        return None

    @contextlib.contextmanager
    def _explained(self, file: str) -> Iterator[None]:
        name = self.name
        try:
            yield
        except errors.GatedRepoError:
            raise Error(f"{name} is gated. Accept its terms on its page, and {_LOG_IN}") from None
        except errors.RevisionNotFoundError:
            fix = "Name one of its branches, tags or commits"
            raise InputError(f"{name} has no revision {self.commit!r}. {fix}") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            fix = f"Check the name; for a private one, {_LOG_IN}"
            raise InputError(f"{name} is neither a folder nor a model on the Hub. {fix}") from None
        except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError) as error:
            cause = " ".join(str(error.__cause__ or error).split())[:200]
            fix = "Check the network, or set HF_HUB_OFFLINE=1 to use what the cache has"
            raise Error(f"{file} of {name} could not be fetched: {cause}. {fix}") from None
        except OSError as error:
            fix = "Free some space, or set HF_HOME to a folder that you can write to"
            raise Error(f"{file} of {name} could not be stored: {error}. {fix}") from None
