"""Many specs in one process, as their files change."""

import shutil

from tests.serving.conftest import MODEL


def test_each_specs_trouble_is_its_own_and_files_take_effect_live(folder, receiver):
    paged = f'{MODEL}; alert a when failures > 0; alerts to webhook "{receiver.url}"'
    folder.write("good")
    folder.write("broken", 'alerts to webhook "https://example.test/hunter2" oops')
    folder.write("bare", 'alerts to webhook "example.test/hunter2"')
    folder.write("lost", source="no-such-topic")
    folder.write("full", "by id, value; prior uniform; report mean")
    folder.write("twin", f"name good; {MODEL}")
    (folder.path / "local.bbs").write_text(MODEL)
    folder.send("a", "10")
    replica = folder.serve("--max-keys", "1")
    expected = {"broken": "broken", "lost": "failed", "full": "failed", "local": "skipped"}
    replica.until(
        lambda: expected.items() <= replica.statuses().items() and replica.reports("good")
    )
    specs = replica.client.get("/api/specs")
    for words in (
        "broken.bbs:2:",
        "does not exist",
        "more than 1 keys",
        "another file has the name",
    ):
        assert words in specs.text
    assert "hunter2" not in specs.text + replica.run.log
    assert replica.client.get("/readyz").status_code == 200

    (folder.path / "twin.bbs").unlink()
    folder.write("lost", paged)
    folder.write("good", f"where k == 1; {MODEL}")
    replica.until(lambda: receiver.states == ["firing"])
    replica.until(lambda: "state migrate" in (replica.specs()["good"]["error"] or ""))
    folder.write("good", f"{MODEL}, se")
    (folder.path / "lost.bbs").unlink()
    replica.until(lambda: "se" in replica.reports("good")[0] and len(receiver.taken) == 2)
    assert replica.specs()["good"]["error"] is None
    assert receiver.taken[1]["reason"] == "alert removed"
    assert "lost" not in replica.specs()
    replica.run.stop()


def test_a_refused_edit_does_not_stop_the_next_start(folder):
    folder.write("s")
    folder.send("a", "1")
    replica = folder.serve()
    replica.until(lambda: replica.reports("s"))
    replica.run.stop()
    folder.write("s", f"where k == 1; {MODEL}")
    folder.send("a", "1")
    replica = folder.serve()
    replica.until(lambda: [report["n"] for report in replica.reports("s")] == [2])
    assert "state migrate" in replica.specs()["s"]["error"]


def test_a_swapped_config_map_is_taken_up(folder, receiver):
    def swap(version, body):
        (folder.path / version).mkdir()
        (folder.path / version / "s.bbs").write_text(folder.text(body))
        (folder.path / "..new").symlink_to(version)
        (folder.path / "..new").rename(folder.path / "..data")

    swap("..1", f"{MODEL}; alert a when failures > 0")
    (folder.path / "s.bbs").symlink_to("..data/s.bbs")
    folder.send("a", "0")
    replica = folder.serve()
    replica.until(lambda: replica.reports("s"))
    swap("..2", f'{MODEL}; alert a when failures > 0; alerts to webhook "{receiver.url}"')
    shutil.rmtree(folder.path / "..1")
    replica.until(lambda: receiver.states == ["firing"])  # a new receiver hears of what is firing
    assert replica.reports("s")[0]["n"] == 1
