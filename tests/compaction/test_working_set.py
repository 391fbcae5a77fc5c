import pytest

from helpers import code, of_type
from server import call

CART = "".join(f"def price_{n}(item):\n    return item.cost * {n}\n" for n in range(20))


def noise(project, count):
    project.put("log", "".join(f"request {n} was served in good time\n" for n in range(90)))
    return [call("bash", command=f"sort log # {n}") for n in range(count)]


@pytest.mark.parametrize(
    "look",
    [
        call("read_file", path="cart.py"),
        call("bash", command="sed -n '1,40p' cart.py"),
        call("bash", command="cat -n cart.py"),
    ],
)
async def test_a_file_being_worked_on_stays_in_view_once_and_as_it_is_now(project, server, look):
    project.window(32_000).put("cart.py", CART)
    edit = call("edit_file", path="cart.py", old_text="item.cost * 7\n", new_text="item.cost * 7 + tax(item)\n")
    by_shell = call("bash", command="sed -i.bak 's/cost \\* 12/cost * 1200/' cart.py")
    async with project.session() as session:
        await project.turn(session, look, look, edit, by_shell, *noise(project, 24))
        assert of_type(session, "fold") and not of_type(session, "compaction")
        await project.turn(session, call("compact"))
    for text in (server.requests[-3].text, server.last.text):
        assert text.count("def price_3(item):") == 1 and "=== cart.py:1-40" in text
        assert "* 7 + tax(item)" in text and "return item.cost * 7\n" not in text and "cost * 1200" in text


async def test_a_file_read_again_after_each_fold_stays_in_view(project, server):
    project.window(32_000).put("cart.py", CART)
    again = call("read_file", path="cart.py")
    rounds = [step for n in range(5) for step in (again, *project.reads(8, 3000, f"r{n}_"))]
    await project.run(*rounds)
    assert all("def price_19(item):" in request.text for request in server.requests[10:])


async def test_a_deleted_file_leaves_the_working_set(project, server):
    project.window(32_000).put("cart.py", CART)
    await project.run(call("read_file", path="cart.py"), call("bash", command="rm cart.py"), *noise(project, 24))
    assert "price_3" not in server.last.text


async def test_a_file_outside_is_not_read_again_without_asking(project, server):
    (outside := project.root.parent / "outside.py").write_text(code("old", 900))
    changed = call("bash", command=f"echo 'secret_new_line = 1' > {outside}")
    await project.run(
        *project.reads(6), call("read_file", path=str(outside)), changed, call("bash", command="true"), call("compact")
    )
    assert "part, as it was then" in server.last.text and "\nsecret_new_line" not in server.last.text


async def test_with_a_fixed_keep_a_briefs_files_go_once_an_edit_of_them_folds(project, server):
    project.set(context_compact={"keep_recent_tool_results": 3}).put("cart.py", CART)
    edit = call("edit_file", path="cart.py", old_text="item.cost * 7\n", new_text="item.cost * 7 + tax(item)\n")
    await project.run(
        *project.reads(3, 6000), call("read_file", path="cart.py"), call("compact"), edit, *noise(project, 4)
    )
    assert "=== cart.py" in server.requests[6].text and "=== cart.py" not in server.last.text
