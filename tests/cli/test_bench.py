import json

import pytest

from tests.inference.toy import write_model


@pytest.mark.parametrize("runtime", ["native", "torch"])
def test_every_stage_is_reported(cli, tmp_path, runtime):
    words = "bench", write_model(tmp_path), "--runtime", runtime, "--device", "cpu", "--seconds", "0"
    status, out, _ = cli(*words, "--json", tmp_path / "b.json")
    result = json.loads((tmp_path / "b.json").read_text())
    assert (status, result["runtime"]) == (0, runtime)
    assert list(result["seconds"]) == ["read", "resize", "network", "boxes", "whole"]
    assert "decode and NMS" in out and "streamed" in out


@pytest.mark.parametrize(
    "words", [["bench", "--json"], ["export", "--out", "m.onnx", "--json"], ["calibrate", ".", "--out"]]
)
@pytest.mark.parametrize("suffix", [".weights", ".names"])
def test_files_that_are_found_unasked_are_not_written_over(cli, tmp_path, words, suffix):
    cfg = write_model(tmp_path)
    before = cfg.with_suffix(suffix).read_bytes()
    status, _, err = cli(words[0], cfg, *words[1:], cfg.with_suffix(suffix))
    assert (status, "write over" in err, cfg.with_suffix(suffix).read_bytes()) == (2, True, before)
