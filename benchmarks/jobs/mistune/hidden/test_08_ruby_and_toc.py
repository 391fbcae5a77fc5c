import mistune
from mistune.toc import render_toc_ul


def test_ruby():
    render = mistune.create_markdown(plugins=["ruby"])
    assert render("[上海(shang hai)]") == "<p><ruby>上海<rt>shang hai</rt></ruby></p>\n"
    assert render("[山(yama)]") == "<p><ruby>山<rt>yama</rt></ruby></p>\n"


def test_toc_from_a_generator():
    entries = [(1, "top", "Top"), (2, "sub", "Sub")]
    assert render_toc_ul(entry for entry in entries if entry[0] > 2) == ""
    assert render_toc_ul(entry for entry in entries) == render_toc_ul(entries)
    assert render_toc_ul(entries).startswith('<ul>\n<li><a href="#top">Top</a>')
