"""Finds a model's folder: here, or on the Hugging Face hub. Nothing is uploaded."""

import difflib
import os
import re
from collections.abc import Callable
from pathlib import Path

from jaxsec.errors import InputError

_SETTINGS = ["config.json", "*_config.json"]
_CONTENTS = [
    "model*.safetensors",
    "model.safetensors.index.json",
    "adapter_model.safetensors",
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.j*",
    "additional_chat_templates/*.jinja",
]
_NESTED = ["*/*.json", "*/*.safetensors"]
# Every other model that we can load has an owner, so any other bare word is a mistyped folder.
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|distilgpt2|gpt2(-medium|-large|-xl)?", re.ASCII)


def locate(
    name: str | os.PathLike[str],
    *,
    revision: str | None = None,
    check: Callable[[Path], object] = lambda folder: None,
) -> Path:
    """The folder `name` or, if there is none, a local copy of the hub's model of that name.

    Args:
      name: a folder, or `owner/model`. What looks like a mistyped folder is not sent to the hub.
      revision: a branch, tag or commit on the hub.
      check: sees a hub model's settings, and may refuse it before its weights are downloaded.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        if revision is not None:
            raise InputError(f"{name} is a folder, so it has no revision {revision}; give none.")
        return path
    if path.exists():
        raise InputError(f"{name} is a file; give the folder that holds config.json.")
    if not isinstance(name, str) or not _HUB_NAME.fullmatch(name) or _is_nearly_a_folder(path):
        raise InputError(
            f"There is no folder {name}; give a model's folder, or its hub name as OWNER/MODEL."
        )
    folder = _download(name, revision, _SETTINGS)
    check(folder)
    return _download(name, folder.name, _SETTINGS + _CONTENTS)


def commit(name: str | os.PathLike[str], folder: Path) -> str | None:
    """The hub's commit for the `folder` that `locate(name)` gave, or `None` if it is local."""
    return None if folder == Path(name).expanduser() else folder.name


def _is_nearly_a_folder(path: Path) -> bool:
    """Whether `owner/model` is more likely a local path, with one of its two parts mistyped."""
    parents = [found.parts[0] for found in Path().glob(f"*/{path.name}/*config.json")]
    return len(path.parts) == 2 and (
        path.parent.is_dir() or bool(difflib.get_close_matches(path.parent.name, parents))
    )


def _download(name: str, revision: str | None, files: list[str]) -> Path:
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=files, ignore_patterns=_NESTED
            )
        )
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is a gated model; accept its terms on the hub, and log in with "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(
            f"{name} has no revision {revision} on the hub; give a branch, tag or commit."
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"There is no folder {name}, and the hub shows no such model; check the name or, if "
            "the model is private, log in with `hf auth login`."
        ) from None
    except Exception as error:  # the hub's own errors, and those of whichever HTTP client it uses
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        cure = "log in with `hf auth login`" if status in (401, 403) else "check the connection"
        raise InputError(
            f"{name} is not a folder, and the hub did not supply it "
            f"({status or type(error).__name__}); {cure}, or give a local folder."
        ) from None
