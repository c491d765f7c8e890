import hashlib
import os
import time

import pytest
from PIL import Image

from actrec.errors import ActrecError, VideoError
from actrec.video import content_hash, read_frames, scan_folder, stamp
from tests.synth import frame_numbers, numbered_frames, write_images, write_video


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())


def test_any_letter_case_is_found_and_litter_is_not(tmp_path):
    touch(tmp_path, "b/x.MP4", "a/x.Avi", "a/x.mp4", "a/deep/y.webm", "a/notes.txt", "a/Thumbs.db")
    touch(tmp_path, "a/._x.mp4", ".DS_Store", "__MACOSX/a/x.mp4", ".cache/z.mp4")
    ids = ["a/deep/y.webm", "a/x.Avi", "a/x.mp4", "b/x.MP4"]
    assert list(scan_folder(tmp_path).videos.items()) == [(name, tmp_path / name) for name in ids]


def test_awkward_names_work_and_stay_distinct(tmp_path, monkeypatch):
    names = ["#1 & [a] (b);!.mp4", "-dash.mp4", "100%d.mp4", "pipe:0.mp4", "a/é.mp4", "b/é.mp4", "\udce9.mp4"]
    for number, name in enumerate(names):
        write_video(tmp_path / name, numbered_frames(8)[[number]])
    monkeypatch.chdir(tmp_path)
    videos = scan_folder(tmp_path.relative_to(tmp_path)).videos
    ids = [*names[:-1], "\\xe9.mp4"]
    assert list(videos) == sorted(ids)
    assert [frame_numbers(read_frames(videos[name])) for name in ids] == [[n] for n in range(len(ids))]


def test_links_are_followed_without_looping_and_broken_ones_fail_by_name(tmp_path):
    touch(tmp_path, "elsewhere/x.mp4", "root/a/y.mp4")
    root = tmp_path / "root"
    links = {"b": "../elsewhere", "a/up": "..", "gone.mp4": "nowhere", "self.mp4": "self.mp4", "x.txt": "no"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    videos = scan_folder(root).videos
    assert list(videos) == ["a/y.mp4", "b/x.mp4", "gone.mp4", "self.mp4"]
    for function in (stamp, content_hash):
        with pytest.raises(VideoError, match=r"^a broken link"):
            function(videos["gone.mp4"])


def test_only_a_folder_of_frames_is_a_video(tmp_path):
    touch(tmp_path, "a/x.mp4", "a/thumb1.jpg", "a/thumb2.jpg", "logos/logo2.png", "logos/other.png")
    touch(tmp_path, "b/1.jpg", "b/2.jpg", "b/clip/img_1.JPG", "b/clip/img_2.JPG", "b/clip/n_frames")
    assert list(scan_folder(tmp_path).videos) == ["a/x.mp4", "b/clip"]


@pytest.mark.parametrize("name", ["{}.png", "v_g01_c02-{:04d}.jpg"])
def test_frames_are_read_in_natural_order(tmp_path, name):
    folder = write_images(tmp_path / "100%d", numbered_frames(12), name)
    touch(folder, "poster.jpg", "._1.png")
    assert frame_numbers(read_frames(folder)) == list(range(12))
    assert frame_numbers(read_frames(folder, [10, 1])) == [10, 1]
    joined = b"".join((folder / name.format(number)).read_bytes() for number in range(1, 13))
    assert content_hash(folder) == hashlib.sha256(joined).hexdigest()
    assert stamp(folder)[0] == len(joined)


def test_flow_images_are_not_frames(tmp_path):
    write_images(tmp_path, numbered_frames(3), "img_{}.jpg")
    write_images(tmp_path, numbered_frames(6)[3:], "flow_x_{}.jpg")
    assert frame_numbers(read_frames(tmp_path)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "message"), [("no", "does not exist"), ("a/x.txt", "is not a folder"), ("a", "holds no")]
)
def test_a_root_without_videos_is_refused(tmp_path, name, message):
    touch(tmp_path, "a/x.txt")
    with pytest.raises(ActrecError, match=message):
        scan_folder(tmp_path / name)


def test_the_stamp_follows_content_whose_size_and_mtime_are_kept(tmp_path):
    touch(tmp_path, "f/1.png", "f/2.png")
    file = tmp_path / "f/2.png"
    status, before = file.stat(), (stamp(file), stamp(file.parent))
    assert content_hash(file) == hashlib.sha256(b"f/2.png").hexdigest()
    time.sleep(0.02)
    assert (stamp(file), stamp(file.parent)) == before
    file.write_bytes(b"another")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    for old, new in zip(before, (stamp(file), stamp(file.parent)), strict=True):
        assert new[0] == old[0] and new[1] != old[1]


def test_the_stamp_follows_a_link_that_is_pointed_elsewhere(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4")
    link, stamps = tmp_path / "link.mp4", set()
    for target in ("a.mp4", "b.mp4"):
        time.sleep(0.02)
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        stamps.add(stamp(link))
    assert len(stamps) == 2


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("ending", ["tif", "TIFF", "bmp", "webp"])
def test_frames_of_other_kinds_are_read(tmp_path, ending):
    folder = write_images(tmp_path / "a", numbered_frames(12), "{}." + ending)
    assert scan_folder(tmp_path).videos == {"a": folder}
    assert frame_numbers(read_frames(folder)) == list(range(12))
    os.truncate(folder / f"3.{ending}", 60)
    with pytest.raises(VideoError, match=f"frame 3.{ending} is not a readable image"):
        read_frames(folder)


def test_a_stack_of_pages_is_not_taken_for_one_frame(tmp_path):
    first, *others = map(Image.fromarray, numbered_frames(5))
    for number in 1, 2:
        first.save(tmp_path / f"trial{number}.tif", save_all=True, append_images=others)
    with pytest.raises(VideoError, match=r"trial1\.tif holds 5 pictures"):
        read_frames(tmp_path)


@pytest.mark.parametrize("other", ["{}.png", "{}.tif", "mask{}.bmp"])
def test_a_second_series_is_not_mixed_in(tmp_path, other):
    write_images(tmp_path, numbered_frames(3), "{}.jpg")
    write_images(tmp_path, numbered_frames(6)[3:], other)
    assert frame_numbers(read_frames(tmp_path)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.nut", "ffv1"), ("a.ivf", "libvpx-vp9"), ("a.wtv", "mpeg2video"), ("a.m1v", "mpeg1video")],
)
def test_rarer_containers_are_found_and_read(tmp_path, name, codec):
    path = write_video(tmp_path / name, numbered_frames(30), codec=codec)
    assert scan_folder(tmp_path).videos == {name: path}
    assert frame_numbers(read_frames(f"{path}#t=0.4,0.8")) == list(range(10, 20))


def test_a_network_cameras_multipart_jpeg_is_read(tmp_path, ffmpeg):
    plain = write_video(tmp_path / "a.mp4", numbered_frames(10))
    ffmpeg("-i", plain, "-f", "mpjpeg", path := tmp_path / "a.mjpg")
    assert frame_numbers(read_frames(f"{path}#t=1,2", source_fps=5)) == [5, 6, 7, 8, 9]


def test_what_is_passed_over_is_counted_by_ending(tmp_path):
    touch(tmp_path, "a/1.xyz", "a/2.XYZ", "README", "a/Thumbs.db", ".DS_Store")
    with pytest.raises(ActrecError, match=r"passed over: 2 \.xyz, 1 with no ending"):
        scan_folder(tmp_path)
    touch(tmp_path, "a/x.mp4", "b/1.png", "b/2.png", "b/poster.png")
    assert scan_folder(tmp_path).passed_over == {".xyz": 2, "": 1, ".png": 1}
