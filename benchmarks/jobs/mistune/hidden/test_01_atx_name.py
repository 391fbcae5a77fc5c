import mistune


def test_rule_is_renamed():
    parser = mistune.BlockParser
    for rules in (parser.SPECIFICATION, parser.DEFAULT_RULES):
        assert "atx_heading" in rules
        assert "axt_heading" not in rules
    assert callable(parser.parse_atx_heading)


def test_heading_after_a_list():
    tokens = mistune.create_markdown(renderer=None)("- milk\n## Tools\n")
    assert [token["type"] for token in tokens] == ["list", "heading"]
    assert tokens[1]["style"] == "atx"
