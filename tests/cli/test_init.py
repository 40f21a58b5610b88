import re

from puppeteer.cli.main import main
from puppeteer.pool.checking import checked_environment
from puppeteer.recording.replay import read_recorded
from scripts.loopback import Loopback


def test_what_init_writes_can_be_checked_and_recorded(tmp_path):
    folder, name = tmp_path / "mon café, ${x}", 'org/m: "1" #2 $x'
    with Loopback("4") as server:
        assert main(["init", f"out={folder}", f"base_url={server.url}", f"model={name}"]) == 0
        assert [main([verb, f"env={folder}"]) for verb in ("check", "record", "check")] == [0, 0, 0]
    assert {body["model"] for body in server.bodies} == {name}
    assert read_recorded(checked_environment(folder)).tasks["covered"].all()


def test_the_commented_examples_are_valid(tmp_path):
    main(["init", f"out={tmp_path}"])
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("A note.")
    file = tmp_path / "env.yaml"
    file.write_text(re.sub(r"^( *)# ( *[a-z_-]+:)", r"\1\2", file.read_text(), flags=re.M))
    spec = checked_environment(tmp_path).spec
    assert (len(spec.models), len(spec.tools), len(spec.agents)) == (4, 1, 6)


def test_nothing_of_the_users_is_overwritten(tmp_path, capsys):
    (tmp_path / "tasks.jsonl").write_text("mine")
    assert [main(["init", f"out={tmp_path}"]) for _ in range(2)] == [0, 1]
    assert "exists already" in capsys.readouterr().err
    assert (tmp_path / "tasks.jsonl").read_text() == "mine"
