import runpy
from pathlib import Path


def test_the_example_recommends_staffs_and_then_the_new_wands(capsys):
    script = Path(__file__).parents[2] / "examples" / "equipment_shop.py"
    runpy.run_path(str(script), run_name="__main__")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    kinds = [words[1] for words in lines if words and words[0].startswith("item-")]
    assert kinds == ["staff"] * 3 + ["wand"] * 3
    shelf = [words for words in lines if len(words) == 2 and words[1].endswith("%")]
    assert shelf[0][0] == "staff" and abs(sum(float(each[:-1]) for _, each in shelf) - 100) < 0.3
