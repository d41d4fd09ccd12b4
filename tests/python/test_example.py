"""The training example learns, and sees the same batches on a mount as on loose files."""

import re
import runpy
import sys

from support.programs import BATCHFS, REPOSITORY, output_of


def test_fashion_mnist(mount, tmp_path, monkeypatch, capsys):
    def example(*arguments):
        monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
        runpy.run_path(REPOSITORY / "examples/train_fashion_mnist.py", run_name="__main__")
        return capsys.readouterr().out

    example("unpack", tmp_path / "loose", "--limit", 2560)
    output_of(BATCHFS, "pack", tmp_path / "loose", tmp_path / "packed")
    *epochs, report = example("train", mount(tmp_path / "packed").root).splitlines()
    assert epochs == example("train", tmp_path / "loose", "--loose").splitlines()
    (first, _), (second, accuracy) = re.findall(r"batches (\w+), accuracy (.*)%", "\n".join(epochs))
    assert first != second and float(accuracy) > 60
    assert report.startswith("5,120 samples") and "in 40 requests" in report
