"""Uses the installed wheel as a new user would, in an empty folder, after `herml demo`."""

from pathlib import Path

import av
import numpy as np
import pillow_heif
from PIL import Image

from herml_plugin import HERML
from herml_protocols import load_sets

data = load_sets("herml-demo/synthetic.npz")
model = HERML(split="set").fit(data.sets[::2], data.labels[::2])
assert model.score(data.sets[1::2], data.labels[1::2]) > 0.9

picture = Image.radial_gradient("L").resize((64, 64)).convert("RGB")
folder = Path("clips/person")
folder.mkdir(parents=True)
picture.save(folder / "plain.png")
pillow_heif.from_pillow(picture).save(folder / "phone.heic")
pillow_heif.from_pillow(picture).save(folder / "web.avif", format="AVIF")
with av.open(str(folder / "video.mp4"), "w") as container:
    stream = container.add_stream("mpeg4", rate=25, width=64, height=64)
    for frame in (av.VideoFrame.from_image(picture), None):
        container.mux(stream.encode(frame))

clips = load_sets("clips", detector="none", equalize=False)
assert len(clips.sets) == 4, f"Of a PNG, a HEIC, an AVIF and a video, only {clips.keys} were read."
assert np.ptp(clips.sets, axis=0).max() < 0.1, "The four files gave different pictures."
