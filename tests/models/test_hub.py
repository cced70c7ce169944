"""What is asked of the hub, and what its refusals become. The hub is a folder here."""

import json
import shutil
import types

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import errors
from huggingface_hub.utils import filter_repo_objects
from safetensors.numpy import save_file

from jaxsec.errors import InputError
from jaxsec.models import hub, language
from tests.leakage.folders import WIDTH, write_folder

COMMITS = {None: "a" * 40, "v2": "b" * 40}


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """Serves `remote.folder / MODEL`, and notes each request and each file that it sends."""
    remote = types.SimpleNamespace(folder=tmp_path / "remote", asked=[], sent=set(), error=None)

    def snapshot_download(name, *, revision, **patterns):
        remote.asked.append(name)
        if remote.error:
            raise remote.error
        source = remote.folder / name.split("/")[-1]
        snapshot = tmp_path / "cache" / name / COMMITS.get(revision, revision)
        files = [str(path.relative_to(source)) for path in source.rglob("*.*")]
        for file in filter_repo_objects(files, **patterns):
            (snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / file, snapshot / file)
            remote.sent.add(file)
        return str(snapshot)

    remote.folder.mkdir()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.chdir(tmp_path)
    return remote


def hub_error(kind, status):
    return kind("no", response=types.SimpleNamespace(status_code=status, headers={}, request=None))


def test_a_mistyped_folder_never_reaches_the_hub(tmp_path, remote):
    (tmp_path / "runs" / "final").mkdir(parents=True)
    (tmp_path / "runs" / "final" / "config.json").touch()
    mistyped = "./lost", "runs/lost", "rnus/final", "my-model", "lost/", "a/b/c", "a b/c", "a/*"
    for name in (*mistyped, str(tmp_path / "lost"), tmp_path / "lost"):
        with pytest.raises(InputError, match="no folder"):
            hub.locate(name)
    assert not remote.asked
    for name in ("owner/final", "distilgpt2"):
        hub.locate(name)
    assert set(remote.asked) == {"owner/final", "distilgpt2"}


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (hub_error(errors.GatedRepoError, 403), "gated.*log in"),
        (hub_error(errors.RepositoryNotFoundError, 404), "no folder.*no such model.*log in"),
        (hub_error(errors.RevisionNotFoundError, 404), "no revision v2"),
        (hub_error(errors.HfHubHTTPError, 401), "log in"),
        (ConnectionError(), "check the connection"),
    ],
)
def test_each_refusal_has_its_own_cure(remote, error, cure):
    remote.error = error
    with pytest.raises(InputError, match=cure):
        language.load("owner/model", revision="v2")


def test_settings_are_refused_before_weights_are_downloaded(remote):
    write_folder(remote.folder / "model", "gpt2", model_type="t5")
    with pytest.raises(InputError, match="architecture 't5'"):
        language.load("owner/model")
    assert remote.sent == {"config.json"}


def test_the_revision_is_given_and_reported_and_only_needed_files_come(remote):
    folder = remote.folder / "model"
    write_folder(folder, "llama")
    (folder / "chat_template.jinja").write_text("{{ messages|length }}")
    needed = {path.name for path in folder.iterdir()}
    (folder / "pytorch_model.bin").touch()
    write_folder(folder / "model-epoch-1", "llama")
    model = language.load("owner/model", revision="v2")
    assert (model.revision, model.chat([{}]), remote.sent) == (COMMITS["v2"], "1", needed)
    assert language.load("owner/model").revision == COMMITS[None]
    assert language.load(folder).revision is None
    with pytest.raises(InputError, match="is a folder, so it has no revision"):
        language.load(folder, revision="v2")


def test_an_adapter_on_the_hub_fetches_the_revision_of_its_base(remote):
    write_folder(remote.folder / "model", "llama")
    (folder := remote.folder / "adapter").mkdir()
    settings = {"peft_type": "LORA", "base_model_name_or_path": "owner/model", "revision": "v2"}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    name, factor = "base_model.model.model.layers.0.self_attn.o_proj", np.ones((WIDTH,) * 2, "f")
    factors = {f"{name}.lora_{side}.weight": factor for side in "AB"}
    save_file(factors, folder / "adapter_model.safetensors")
    model = language.load("owner/adapter")
    assert (model.revision, model.base.revision) == (COMMITS[None], COMMITS["v2"])
    tuned, base = (
        each.network.params["blocks"][0]["mix"]["weight"] for each in (model, model.base)
    )
    np.testing.assert_allclose(tuned - base, 8, rtol=1e-6)
