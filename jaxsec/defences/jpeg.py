"""Re-encodes every picture, which loses the fine detail that poison may hide in."""

import dataclasses
import io

import numpy as np

from jaxsec.core.dataset import Dataset
from jaxsec.core.images import channels_last, image_shape, stored_as
from jaxsec.experiment.defence import Defence
from jaxsec.experiment.task import Task
from jaxsec.settings import count, setting


@dataclasses.dataclass(frozen=True)
class JPEG(Defence):
    """Dziugaite, Ghahramani and Roy (2016), with Pillow's encoder. It drops no row."""

    quality: int = setting(90, "the encoder's", count(1, 100))
    at_prediction: bool = setting(False, "re-encode the trained model's inputs too")
    name, title, needs = "jpeg", "JPEG re-encoding", "grey or RGB pictures with values from 0 to 1"

    def supports(self, task: Task) -> bool:
        codec, x = task.data.codec, task.data.train.x
        picture = None if codec.is_table else image_shape(codec.shape)
        return picture is not None and picture[2] != 4 and x.min() >= 0 and x.max() <= 1

    def transform(self, x: np.ndarray, data: Dataset) -> np.ndarray:
        from PIL import Image

        pixels = np.round(255 * np.clip(x, 0, 1)).astype(np.uint8).reshape(-1, *data.codec.shape)
        for image in (images := channels_last(pixels)):
            file = io.BytesIO()
            plain = image[..., 0] if image.shape[2] == 1 else image
            Image.fromarray(plain).save(file, "JPEG", quality=self.quality)
            plain[...] = Image.open(file)
        return stored_as(images, data.codec.shape).reshape(x.shape).astype(x.dtype) / 255
