import sys


def test_without_onnx_runtime_one_line_says_which_python_is_needed(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, out, err = cli("export", "yolov2-nano", "--out", tmp_path / "m.onnx")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "needs Python 3.14" in err
    assert not any(tmp_path.iterdir())
