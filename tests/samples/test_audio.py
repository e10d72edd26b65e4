"""WAV and FLAC files as samples."""

import wave

import numpy as np
import pytest
import soundfile

from tests.samples.support import load, mentions, refusal, takes

PCM = np.array([0, 16384, -32768, 8192], np.int16)
SOURCE, MONO = {"files": "sound", "sample_rate": 8000}, takes(x=[1, "time"])


@pytest.fixture
def base(tmp_path):
    (tmp_path / "sound").mkdir()
    with wave.open(str(tmp_path / "sound/a.WAV"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(PCM.tobytes())
    return tmp_path


def test_a_folder_of_wav_and_flac_gives_the_sound_and_no_header(base):
    soundfile.write(base / "sound/b.flac", PCM, 8000, subtype="PCM_24")
    assert [each["x"].tolist() for each in load(base, SOURCE, MONO)[1]] == [[[0, 0.5, -1, 0.25]]] * 2
    assert load(base, SOURCE, takes(x=("int16", ["time"])))[1][0]["x"].tolist() == PCM.tolist()


def test_normalising_comes_before_padding(base):
    sound = load(base, SOURCE | {"normalise": True, "length": 6}, takes(x=[1, 1, 6]))[1][0]["x"][0, 0]
    assert [sound[:4].mean(), sound[:4].var(), *sound[4:]] == pytest.approx([0, 1, 0, 0], abs=1e-5)


def test_stereo_follows_the_inputs_layout(base):
    soundfile.write(base / "sound/a.WAV", np.stack([PCM, PCM * 0], axis=1), 8000)
    assert mentions(refusal(base, SOURCE, MONO), "a.WAV has 2 channels", "`channels` is 1")
    for shape, index in (([1, 2, "time"], np.s_[0, 0]), ([1, "time", 2], np.s_[0, :, 0])):
        assert load(base, SOURCE | {"channels": 2}, takes(x=shape))[1][0]["x"][index].tolist() == [0, 0.5, -1, 0.25]


def test_the_rate_is_stated_and_checked(base):
    assert mentions(refusal(base, "sound", MONO), "a.WAV is sound at 8000 Hz")
    assert mentions(refusal(base, SOURCE | {"sample_rate": 16000}, MONO), "has 8000 Hz", "is 16000")
    assert "only for raw files" in refusal(base, SOURCE | {"dtype": "int16"}, MONO)


@pytest.mark.parametrize("source", [SOURCE, {"files": "sound/*"}, {"files": "sound/*", "dtype": "int16"}])
def test_another_format_is_named_as_unsupported(base, source):
    (base / "sound/a.WAV").rename(base / "sound/a.mp3")
    assert mentions(refusal(base, source, MONO), ".mp3", "unsupported format")


def test_a_damaged_file_is_named(base):
    (base / "sound/a.WAV").write_bytes(b"RIFF and then nothing")
    assert "a.WAV cannot be read as sound" in refusal(base, SOURCE, MONO)


def test_a_pattern_gives_one_file_to_several_inputs(base):
    np.save(base / "zero.npy", np.zeros(2, np.float32))
    source = {"inputs": {"state.*": "zero.npy", "x": SOURCE}}
    index, (sample,) = load(base, source, takes(**{"x": [1, "time"], "state.0": [2], "state.1": [2]}))
    assert index.samples[0].label == "a.WAV" and sorted(sample) == ["state.0", "state.1", "x"]
