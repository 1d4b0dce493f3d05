"""Videos and animations, made here with FFmpeg's and Pillow's own writers."""

import signal
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

from sod_jax.imaging.high_range import HLG, PQ, to_high_range
from tests.helpers import pixels, save, sod, start_python
from tests.test_predict import PHOTO, peak_memory, predict, written

av = pytest.importorskip("av")

TIMES = [0, 33, 70, 200, 233, 500, 517, 600]  # milliseconds, at a variable rate
QUICK = ("--quality=plain",)


def picture(index, size=(96, 64)):
    """Smooth, with no symmetry, so that a wrong turn or a wrong matrix shows."""
    down, across = np.indices(size[::-1]) / np.array(size[::-1])[:, None, None]
    return np.uint8(
        np.dstack([30 + 200 * across, 220 - 180 * down, 0 * down + 60 + 9 * (index % 9)])
    )


def make_video(name, codec="libx264", pixel_format="yuv420p", size=(96, 64), times=TIMES, **extras):
    Path(name).parent.mkdir(exist_ok=True)
    with av.open(name, "w", container_options=extras.get("muxing")) as output:
        options = {"crf": "8"} | ({"x265-params": "log-level=none"} if codec == "libx265" else {})
        stream = output.add_stream(codec, 30, options, width=size[0], height=size[1])
        context = stream.codec_context
        context.pix_fmt = pixel_format
        context.time_base = stream.time_base = Fraction(1, 1000)
        for key, value in extras.get("tags", {}).items():
            setattr(context, key, value)
        output.metadata.update(extras.get("metadata", {}))
        if "turn" in extras:
            stream.set_display_rotation(*extras["turn"])
        sound = "sound" in extras and output.add_stream(extras["sound"], 48000, layout="mono")
        for index, start in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(index, size))
            frame.colorspace = context.colorspace
            frame = frame.reformat(format=pixel_format, dst_color_range=context.color_range)
            frame.pts, frame.time_base = start, Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if sound:
            tone = np.float32(np.sin(np.arange(48000) * 2 * np.pi * 440 / 48000) / 2)[None]
            samples = av.AudioFrame.from_ndarray(tone, "flt", "mono")
            samples.sample_rate, samples.pts = 48000, 0
            output.mux(sound.encode(samples) + sound.encode(None))
    return name


def frames_of(name, pixel_format="rgb24", decoder=None):
    with av.open(name) as container:
        stream = container.streams.video[0]
        context = av.CodecContext.create(decoder, "r") if decoder else stream.codec_context
        frames = [x for packet in container.demux(stream) for x in context.decode(packet)]
        starts = [round(1000 * x.pts * stream.time_base) for x in frames]
    return np.array([x.to_ndarray(format=pixel_format) for x in frames], int), starts


def sound_of(name):
    with av.open(name) as container:
        return np.concatenate([x.to_ndarray()[0] for x in container.decode(audio=0)])


@pytest.mark.parametrize("suffix", ["mp4", "mov", "webm", "mkv"])
def test_times_sound_and_maps_survive(suffix):
    predict(make_video("in.mp4", sound="aac"), f"--out=out.{suffix}")
    frames, starts = frames_of(f"out.{suffix}", "gray")
    assert_allclose(np.subtract(starts, starts[0]), TIMES, atol=1)
    assert starts[0] <= 25
    predict(save(picture(0), "still.png"), "--out=map.png")
    assert np.abs(frames - pixels("map.png")).mean() < 2
    sound = sound_of(f"out.{suffix}")
    assert len(sound) == pytest.approx(48000, abs=2100)
    assert np.abs(np.fft.rfft(sound[:48000], 48000)).argmax() == 440
    if suffix in ("mp4", "mov"):
        assert_array_equal(sound, sound_of("in.mp4"))
    assert "is up to date" in predict("in.mp4", f"--out=out.{suffix}")
    assert "is kept" in predict("in.mp4", f"--out=out.{suffix}", "--format=mask", code=1)


KEEP_ALL = ("--background=black", "--threshold=0.004", *QUICK)  # all but the corners


@pytest.mark.parametrize("turn", [(90,), (180,), (-90,), (0, True), (90, True)])
def test_a_turned_clip_comes_out_upright_with_its_pixel_shape(turn):
    make_video("in.mov", turn=turn, tags={"sample_aspect_ratio": Fraction(4, 3)})
    predict("in.mov", "--out=out.mp4", *KEEP_ALL)
    expected = np.rot90(picture(0), turn[0] // 90)[:, :: -1 if turn[1:] else 1]
    assert np.abs(frames_of("out.mp4")[0][0] - expected)[12:-12, 12:-12].mean() < 3
    with av.open("out.mp4") as container:
        shape = container.streams.video[0].sample_aspect_ratio
        assert shape == (Fraction(3, 4) if turn[0] % 180 else Fraction(4, 3))
        assert next(container.decode(video=0)).rotation == 0


@pytest.mark.parametrize(
    ("codec", "pixel_format", "size", "tags"),
    [
        ("libx264", "yuv444p", (97, 65), (1, 1, 1, 1)),
        ("libx264", "yuv420p", (96, 64), (6, 6, 6, 2)),
        ("libx265", "yuv420p10le", (96, 64), (9, HLG, 9, 1)),
    ],
)
@pytest.mark.parametrize("suffix", ["mp4", "webm"])
def test_colours_depth_and_odd_sizes_survive(codec, pixel_format, size, tags, suffix):
    names = ("color_primaries", "color_trc", "colorspace", "color_range")
    make_video("in.mp4", codec, pixel_format, size, tags=dict(zip(names, tags, strict=True)))
    predict("in.mp4", f"--out=out.{suffix}", *KEEP_ALL)
    difference = (frames_of(f"out.{suffix}")[0] - frames_of("in.mp4")[0])[:, 12:-12, 12:-12]
    assert np.abs(difference).mean() < 2
    with av.open(f"out.{suffix}") as container:
        frame = next(container.decode(video=0))
    assert tuple(getattr(frame, name) for name in names) == tags
    assert frame.format.components[0].bits == (
        10 if "10" in pixel_format and suffix == "mp4" else 8
    )
    if tags[1] == HLG:
        assert "high dynamic range" in predict("in.mp4", "--out=frames", "--format=cutout", code=1)


def test_white_is_paper_white_in_high_dynamic_range():
    white = Image.new("RGB", (1, 1), "white")
    for transfer, share in ((HLG, 0.75), (PQ, 0.58)):  # ITU-R BT.2408, table 1
        assert_allclose(to_high_range(white, transfer).getpixel((0, 0)), 255 * share, atol=1)


def test_transparency_goes_to_webm_prores_or_frames_and_is_read_again():
    make_video("in.mp4", sound="aac")
    assert "mp4 cannot hold transparency" in predict(
        "in.mp4", "--out=o.mp4", "--format=cutout", code=1
    )
    for out in ("frames", "out.webm", "out.mov"):
        predict("in.mp4", "--out", out, "--format=cutout", *QUICK)
    alpha = np.array([pixels(f"frames/in/{index:06d}.png")[..., 3] for index in range(8)])
    assert np.ptp(alpha) > 240
    assert np.abs(frames_of("out.webm", "rgba", "libvpx-vp9")[0][..., 3] - alpha).mean() < 3
    assert np.abs(frames_of("out.mov", "rgba")[0][..., 3] - alpha).max() <= 1
    assert Path("frames/in/times.csv").read_text().splitlines()[3] == "000002.png,0.070000,0.130000"
    predict("out.webm", "--out=again", "--file-type=png", "--format=cutout", *QUICK)
    assert (
        np.abs(pixels("again/out/000000.png")[..., 3] - alpha[0].astype(int) ** 2 / 255).mean() < 4
    )


def test_a_folder_of_frames_is_guarded_as_a_whole():
    command = (make_video("in.mp4"), "--out=out", "--format=cutout")
    predict(*command, *QUICK)
    assert "1 were up to date" in predict(*command, *QUICK)
    Path("out/in/000007.png").unlink()
    assert "wrote 1 " in predict(*command, *QUICK)
    save(PHOTO, "out/in/000003.png")
    assert "was edited" in predict(*command, *QUICK, code=1)
    make_video("in.mp4", times=TIMES[:2])
    predict(*command, *QUICK, "--overwrite")
    assert written() == ["in/000000.png", "in/000001.png", "in/times.csv"]
    Path("out/in/notes.txt").write_text("mine")
    assert "never replaced" in predict(*command, "--overwrite", code=1)
    assert Path("out/in/notes.txt").exists()


def test_videos_inside_folders(monkeypatch):
    save(PHOTO, "in/live.jpg")
    make_video("in/live.MOV")
    make_video("in/b.webm", "libvpx-vp9", sound="libopus")
    predict("in", "--out=in/out")
    assert written("in/out") == ["b.webm", "live.mov", "live.png"]
    assert "passing over 3 earlier" in predict("in", "--out=out", "--file-type=mp4")
    assert written() == ["b.mp4", "live.mp4", "live.png"]
    monkeypatch.setattr("sod_jax.prediction.planning.find_spec", lambda _: None)
    assert "need the video extra" in predict("in", "--out=plain")
    assert written("plain") == ["live.png"]


@pytest.mark.parametrize("name", ["in.mp4", "fast.mp4", "in.mkv"])
def test_a_truncated_video_gives_no_output(name):
    make_video(name, muxing={"movflags": "faststart"} if "fast" in name else None)
    content = Path(name).read_bytes()
    for length in (len(content) - 40, len(content) // 2, 20, 0):
        Path(name).write_bytes(content[:length])
        assert name in predict(name, "--out=out/x.mp4", code=1)
    assert not Path("out").exists() or not written()


def test_a_playlist_cannot_name_another_file():
    secret = Path(make_video("secret.mp4")).resolve()
    for text in (
        "ffconcat version 1.0\nfile secret.mp4\n",
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{secret}\n#EXT-X-ENDLIST\n",
    ):
        Path("in.mp4").write_text(text)
        assert "is not an MP4" in predict("in.mp4", "--out=out.mp4", code=1)
    Path("concat:secret.mp4").write_bytes(Path(make_video("short.mp4", times=[0])).read_bytes())
    predict("concat:secret.mp4", "--out=file:out.mp4")
    assert len(frames_of("./file:out.mp4")[1]) == 1


@pytest.mark.slow
def test_a_killed_command_leaves_no_output():
    make_video("in.mp4", times=range(0, 90_000, 30))
    process = start_python("-m", "sod_jax", "predict", "in.mp4", "--out=out/x.mkv", "--model=hpca")
    while not list(Path("out").glob(".sod-*")):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert [name[0] for name in written()] == ["."]
    predict(make_video("short.mp4"), "--out=out/x.mkv")
    assert written() == ["x.mkv"]


@pytest.mark.slow
def test_memory_is_flat_at_ten_times_the_length():
    def peak(count):
        name = make_video(f"{count}.mp4", size=(640, 360), times=range(0, 30 * count, 30))
        return peak_memory("predict", name, f"--out=out{name}", "--model=center", *KEEP_ALL)

    peak(2)  # compiles
    assert peak(1000) < 1.12 * peak(100)


@pytest.mark.parametrize("source", ["gif", "webp", "png"])
@pytest.mark.parametrize("target", ["gif", "webp", "png"])
def test_an_animation_stays_animated_with_its_timing(source, target):
    first, *rest = (Image.fromarray(picture(3 * index)) for index in range(3))
    plays = {"gif": 2}.get(source, 3)
    save(
        first, f"in.{source}", save_all=True, append_images=rest, duration=[50, 200, 80], loop=plays
    )
    command = (f"in.{source}", f"--out=out.{target}", "--format=cutout", *QUICK)
    predict(*command)
    with Image.open(f"out.{target}") as image:
        assert image.info["loop"] == {"gif": 2}.get(target, 3)
        shown = [
            (np.array(x.convert("RGBA"), int), x.info["duration"])
            for x in ImageSequence.Iterator(image)
        ]
    assert [duration for _, duration in shown] == [50, 200, 80]
    for index, (frame, _) in enumerate(shown):
        assert_allclose(frame[32, 48], [*picture(3 * index)[32, 48], 255], atol=16)
        assert frame[0, 0, 3] == 0
    assert "is up to date" in predict(*command)


def test_animations_in_folders_and_their_refusals(monkeypatch):
    frames = [Image.fromarray(picture(index)) for index in range(3)]
    save(frames[0], "in/a.gif", save_all=True, append_images=frames[1:], duration=40)
    predict("in", "--out=out", "--format=overlay")
    assert Image.open("out/a.png").n_frames == 3
    predict("in/a.gif", "--out=a.mp4")
    assert frames_of("a.mp4")[1] == [0, 40, 80]
    assert "cannot be written as jpeg" in predict("in/a.gif", "--out=a.jpg", code=1)
    assert "leave out --crop" in predict("in/a.gif", "--out=a.png", "--crop", code=1)
    monkeypatch.setattr("sod_jax.video.animations.MOST_PIXELS", 10_000)
    assert "write a video" in sod("predict", "in", "--out=big", "--model=center", code=1)


def test_tags_survive_transparency_and_oblong_pixels_are_never_lost():
    tags = {"color_primaries": 9, "color_trc": HLG, "colorspace": 9, "color_range": 1}
    make_video("in.mp4", "libx265", "yuv420p10le", tags=tags)
    for name in ("cut.mov", "cut.webm"):
        predict("in.mp4", "--out", name, "--format=cutout", *QUICK)
        predict(name, f"--out={name}.mp4", "--background=white", *QUICK)
        with av.open(f"{name}.mp4") as container:
            frame = next(container.decode(video=0))
        assert {key: getattr(frame, key) for key in tags} == tags
        assert_allclose(frame.to_ndarray(format="rgb24")[0, 0], 191, atol=6)
    make_video("oblong.mp4", tags={"sample_aspect_ratio": Fraction(4, 3)})
    for name in ("out.webm", "out.gif"):
        predict("oblong.mp4", "--out", name)
        assert frames_of(name)[0].shape[1:3] == (64, 128)


def test_recordings_without_an_index_work_whole_and_are_refused_cut():
    make_video("live.webm", "libvpx-vp9", times=[0, 33, 33, 66], muxing={"live": "1"})
    predict("live.webm", "--out=out.gif", "--format=overlay")
    assert [x.info["duration"] for x in ImageSequence.Iterator(Image.open("out.gif"))] == [
        30,
        40,
        30,
    ]
    make_video("parts.mp4", muxing={"movflags": "frag_every_frame+empty_moov"})
    predict("parts.mp4", "--out=out.mp4")
    live, parts, gif = (Path(x).read_bytes() for x in ("live.webm", "parts.mp4", "out.gif"))
    for content in (live[:-9], parts[: parts.rindex(b"mdat") - 4], gif[:-1]):
        Path("cut").write_bytes(content)
        assert "cut short" in predict("cut", "--out=cut.mp4", code=1)


def test_a_fast_clip_gives_a_gif_that_browsers_do_not_slow():
    make_video("in.mp4", times=range(0, 200, 8))
    predict("in.mp4", "--out=out.gif", "--format=overlay")
    durations = [x.info["duration"] for x in ImageSequence.Iterator(Image.open("out.gif"))]
    assert min(durations) == 20
    assert sum(durations) == pytest.approx(210, abs=20)


def test_a_videos_output_never_takes_the_place_of_other_files():
    make_video("in/clip.mp4")
    save(PHOTO, "in/clip/000900.jpg")
    command = ("in", "--out=out", "--format=cutout", *QUICK, "--overwrite")
    predict(*command)
    assert {"clip/000900.png", "clip.sod/000000.png"} < set(written())
    Path("out/clip.sod/.notes").write_text("mine")
    assert "never replaced" in predict(*command, code=1)
    predict("in", "--out=in")
    assert Path("in/clip.sod.mp4").exists()


def test_sound_that_an_edit_list_hides_stays_hidden():
    make_video("whole.mp4", sound="aac")
    with av.open("whole.mp4") as source, av.open("in.mp4", "w") as output:
        targets = [output.add_stream_from_template(x) for x in source.streams]
        for packet in filter(lambda x: x.size, source.demux()):
            if packet.stream.type == "audio":
                packet.pts = packet.dts = packet.pts - 24000
            packet.stream = targets[packet.stream.index]
            output.mux(packet)
    predict("in.mp4", "--out=out.mkv")
    assert frames_of("out.mkv")[1][0] <= 50
    assert len(sound_of("out.mkv")) < 28000


def test_a_title_that_is_not_utf_8_does_no_harm():
    path = Path(make_video("in.mkv", sound="aac", metadata={"title": "cafX noir"}))
    path.write_bytes(path.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    predict(path, "--out=out.mp4")
    assert frames_of("out.mp4")[1] == frames_of(path)[1]


def test_a_full_range_video_keeps_its_colours_in_prores():
    source = make_video("in.mp4", tags={"color_range": 2})
    sod("predict", source, "--out=out.mov", "--format=cutout", "--model=center", *QUICK)
    middle = np.s_[:, 16:48, 24:72]
    assert np.abs(frames_of("out.mov")[0] - frames_of(source)[0])[middle].mean() < 1.5


def test_an_animated_avif_keeps_its_frames_and_an_avi_is_named():
    first, *others = (Image.fromarray(picture(index)) for index in range(3))
    save(first, "in/a.avif", save_all=True, append_images=others, duration=[40, 80, 120])
    make_video("in/old.avi")
    assert "old.avi" in sod("predict", "in", "--out=out", "--format=overlay", "--model=center")
    with Image.open("out/a.png") as written_image:
        assert [x.info["duration"] for x in ImageSequence.Iterator(written_image)] == [40, 80, 120]
