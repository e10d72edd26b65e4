"""Speak the sentences of labels.csv into speech/, at 16 kHz. Needs the program espeak-ng, and scipy."""

import csv
import io
import subprocess
from pathlib import Path

import soundfile
from scipy.signal import resample_poly

RATE = 16000
VOICES = ("en-us", "en-gb", "en-us+f3")


def main() -> None:
    here = Path(__file__).parent
    (here / "speech").mkdir(exist_ok=True)
    with (here / "labels.csv").open(encoding="utf-8", newline="") as file:
        for number, row in enumerate(csv.DictReader(file)):
            command = ["espeak-ng", "--stdout", "-s", "140", "-v", VOICES[number % len(VOICES)], row["label"]]
            sound, rate = soundfile.read(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
            soundfile.write(here / "speech" / row["sample"], 0.8 * resample_poly(sound, RATE, rate), RATE)


if __name__ == "__main__":
    main()
