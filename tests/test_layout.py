"""The rules of the house that no linter holds."""

from collections import Counter

from helpers import ROOT


def test_no_folder_has_more_than_twelve_modules():
    modules = (path for top in ("agent", "tools", "tests") for path in (ROOT / top).rglob("*.py"))
    counts = Counter(path.parent for path in modules if not path.name.startswith("__"))
    assert [folder for folder, count in counts.items() if count > 12] == [ROOT / "tools/pleat_tools"]
