import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from jaxsec.errors import InputError
from jaxsec.models import weights


def write_index(folder, **shards):
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def test_shards_are_joined_and_narrow_floats_widened(tmp_path):
    values = np.array([1.5, -2.0, 0.125])
    save_file({"a": values.astype(ml_dtypes.bfloat16)}, tmp_path / "1.safetensors")
    save_file({"b": values.astype(np.float16), "n": np.arange(2)}, tmp_path / "2.safetensors")
    write_index(tmp_path, a="1.safetensors", b="2.safetensors", n="2.safetensors")
    tensors = weights.read_tensors(weights.locate(tmp_path))
    assert tensors["a"].dtype == tensors["b"].dtype == np.float32
    assert tensors["a"].tolist() == tensors["b"].tolist() == values.tolist()
    assert tensors["n"].dtype == np.int64


def test_bad_folders_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        weights.read_config(tmp_path)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match=r"pytorch_model\.bin, a pickle"):
        weights.read_tensors(tmp_path)
    write_index(tmp_path, a="../elsewhere.safetensors")
    with pytest.raises(InputError, match="its own folder"):
        weights.read_tensors(tmp_path)
    write_index(tmp_path, a="lost.safetensors")
    with pytest.raises(InputError, match=r"lost\.safetensors"):
        weights.read_tensors(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot read"):
        weights.read_tensors(tmp_path)
