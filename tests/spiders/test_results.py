from scrapy_visitstate.spiders.results import Repeats


def test_only_a_whole_line_with_the_same_answer_is_a_repeat(tmp_path):
    path = tmp_path / "pages.jsonl"
    assert {"url": "a", "status": 200} not in Repeats(path)
    repeats = Repeats(path)
    path.write_text('{"url": "a", "status": 500, "time": 1}\n{"url": "b", "status": 200}')
    assert {"url": "a", "status": 500, "time": 2} in repeats
    assert {"url": "a", "status": 200} not in repeats
    assert {"url": "b", "status": 200} not in repeats
