"""A model's files on the Hugging Face Hub, all from one commit."""

import contextlib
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
            raise InputError(
                f"{name} has no config.json, so transformers cannot load it. Name the repository "
                "with its original weights"
            )
        self.commit = first.parent.name  # The cache names a snapshot after its commit.

    def file(self, name: str) -> Path | None:
        with self._explained(name):
            cached = huggingface_hub.try_to_load_from_cache(self.name, name, revision=self.commit)
            try:
                return Path(huggingface_hub.hf_hub_download(self.name, name, revision=self.commit))
            except errors.LocalEntryNotFoundError:
                if cached is None:  # Or else the cache knows that there is no such file.
                    raise
            except errors.EntryNotFoundError:
                pass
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
            fix = "Check the name, the network, HF_ENDPOINT and HF_HUB_OFFLINE"
            raise Error(f"{file} of {name} could not be fetched: {cause}. {fix}") from None
        except OSError as error:
            fix = "Free some space, or set HF_HOME to a folder that you can write to"
            raise Error(f"{file} of {name} could not be stored: {error}. {fix}") from None
