import json

import pytest

from tests.inference.toy import write_model


@pytest.mark.parametrize("runtime", ["ncnn", "torch"])
def test_every_stage_is_reported(cli, tmp_path, runtime):
    words = "bench", write_model(tmp_path), "--runtime", runtime, "--device", "cpu", "--seconds", "0"
    status, out, _ = cli(*words, "--json", tmp_path / "b.json")
    result = json.loads((tmp_path / "b.json").read_text())
    assert (status, result["runtime"]) == (0, runtime)
    assert list(result["seconds"]) == ["read", "resize", "network", "boxes", "whole"]
    assert "decode and NMS" in out and "streamed" in out
