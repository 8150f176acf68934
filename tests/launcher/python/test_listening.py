from ringtune.listening import MetricsFile


def test_each_whole_line_of_this_runs_metrics_is_read_once(tmp_path):
    path, metrics = tmp_path / "metrics.jsonl", MetricsFile(tmp_path)
    path.write_text('{"step": 9}\n')
    metrics.hear("Loading the model.")
    assert metrics.new_lines() == []

    path.write_text('{"step": 1}\n{"st')
    metrics.hear("step 1/3")
    assert metrics.new_lines() == [{"step": 1}]
    assert metrics.new_lines() == []
    assert metrics.new_lines_in(b'{"step": 1}\n{"step": 2}\n{"step": 3}\n') == [{"step": 2}, {"step": 3}]
