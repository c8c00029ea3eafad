"""Videos for tests: seeded patterns, or rearranged from the real clips."""

import shutil
from fractions import Fraction

import av
import numpy as np

from synthetic import real_data


def write_video(
    path, frames, rate=25, rotation=0, codec="mpeg4", mirror=False, sound=0, bits=8e6, **muxing
):
    """`mirror` follows the `rotation`; `sound` is in seconds; the rest are the muxer's options."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, rate=rate)
        stream.codec_context.bit_rate = int(bits)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        audio = container.add_stream("pcm_s16le", rate=8000, layout="mono") if sound else None
        for number, frame in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
        for tenth in range(10 * sound):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 800 * tenth
            container.mux(audio.encode(silence))
    return path


def read_video(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def pattern_frames(person, take=0, count=12, side=48):
    """Colour frames of one blocky pattern under changing noise."""
    look = np.random.default_rng(person).uniform(40, 215, (6, 6, 1))
    noisy = np.random.default_rng([person, take]).normal(look, 12, (count, 6, 6, 3))
    return noisy.clip(0, 255).astype(np.uint8).repeat(side // 6, 1).repeat(side // 6, 2)


def signers():
    """Each person's real clips, in order of name."""
    folders = sorted(path for path in real_data("videos/signers").iterdir() if path.is_dir())
    return {folder.name: sorted(folder.glob("*.mkv")) for folder in folders}


def copy_first_clips(root, count=2):
    for person, clips in signers().items():
        (root / person).mkdir(parents=True)
        for clip in clips[:count]:
            shutil.copy(clip, root / person)
    return root


def write_recording(path, frames, times=None, rate=25, sound=None, beeps=(), tags=None):
    """H.264 with frames at these times, and `tags` for its encoder.

    `sound` is the span of a sound track, which is loud for 0.2 seconds from each of `beeps`.
    """
    times = np.arange(len(frames)) / rate if times is None else times
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", rate, {"crf": "12", "preset": "veryfast"})
        is_planar = isinstance(frames[0], av.VideoFrame)
        pictures = [f if is_planar else av.VideoFrame.from_ndarray(f, "rgb24") for f in frames]
        video.width, video.height = pictures[0].width, pictures[0].height
        video.codec_context.time_base = tick = Fraction(1, 1000)
        for name, value in (tags or {}).items():
            setattr(video.codec_context, name, value)
        audio = container.add_stream("aac", 48_000, layout="mono") if sound else None
        packets = []
        for picture, time in zip(pictures, times, strict=True):
            picture.pts, picture.time_base = round(time / tick), tick
            packets += video.encode(picture)
        packets += video.encode()
        for tenth in range(*(round(10 * time) for time in sound or (0,))):
            is_loud = any(0 <= tenth - round(10 * beep) < 2 for beep in beeps)
            wave = (0.6 * is_loud * np.sin(np.arange(4800) / 9)).astype(np.float32)
            piece = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
            piece.sample_rate, piece.pts = 48_000, 4800 * tenth
            packets += audio.encode(piece)
        packets += audio.encode() if audio else []
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def joined(path, *parts):
    """Files end to end, as a recorder writes them."""
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path
