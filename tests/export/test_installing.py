"""Exports that meet a full disk or a kill."""

import errno
import itertools
import shutil
from pathlib import Path

import pytest

from puppeteer import PuppeteerError
from puppeteer.export import installing, standalone
from puppeteer.training.shareable import command_without_paths


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def small_export(folder, text):
    (folder / "router").mkdir(parents=True)
    for name in ("router.json", "CARD.md", "router/__init__.py", f"router/{text}.py"):
        (folder / name).write_text(text)
    return folder


def test_a_full_disk_leaves_the_earlier_export_whole(cascade, tmp_path, monkeypatch):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(out := small_export(tmp_path / "out", "old"))
    monkeypatch.setattr(installing, "_copy_to_disk", lambda source, target: full(shutil.copyfile(source, target)))
    with pytest.raises(PuppeteerError, match=r"No space left.*Make room"):
        standalone.export(cascade, out)
    assert contents(out) == before


@pytest.mark.parametrize("earlier", [False, True])
def test_an_export_that_is_killed_at_any_point_can_be_run_again(tmp_path, monkeypatch, earlier):
    new, out, numbers, snapshots = small_export(tmp_path / "new", "new"), tmp_path / "out", itertools.count(), []
    if earlier:
        small_export(out, "old")

    def with_snapshot(function):
        def then_copy(*arguments):
            function(*arguments)
            snapshots.append(shutil.copytree(out, tmp_path / str(next(numbers))))  # what a kill would leave

        return then_copy

    with monkeypatch.context() as patch:
        for owner, name in ((installing, "_copy_to_disk"), (Path, "rename"), (Path, "replace")):
            patch.setattr(owner, name, with_snapshot(getattr(owner, name)))
        installing.install(new, out, ())
    assert len(snapshots) == 7 + earlier
    for left in snapshots:
        installing.check_free(left)
        installing.install(new, left, ())
        assert contents(left) == contents(new)


def test_a_command_loses_its_paths_and_keeps_its_models_names():
    command = r"puppeteer train env=/home/me/mine 'out=C:\Users\me\run' a=~/x/y encoder.name=owner/model"
    assert command_without_paths(command) == "puppeteer train env=mine out=run a=y encoder.name=owner/model"
