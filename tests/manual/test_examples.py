"""The manual's examples, and the runner that checks them."""

import pytest

from tests.broker_fixtures import with_java
from tools.manual import ROOT
from tools.manual.examples import Reader, services_of, unchecked_blocks
from tools.manual.not_run import NOT_RUN
from tools.manual.pages import all_pages, blocks_of, matches, roughly, with_texts
from tools.manual.stage import SharedBroker


@pytest.fixture
def follow(tmp_path):
    def follow(text, broker=None):
        (tmp_path / "page.md").write_text(text)
        reader = Reader(tmp_path / "page.md", tmp_path, patience=20)
        reader.follow(broker)
        return reader

    return follow


@pytest.fixture(scope="module")
def shared_broker():
    with SharedBroker() as broker:
        yield broker


def name_of(page):
    return str(page.relative_to(ROOT))


def assert_is_right(page, folder, broker=None):
    reader = Reader(page, folder)
    try:
        with_java(reader.follow, broker=broker)
    finally:
        if reader.faults:
            cure = f"If the new output is right, run: python -m tools.manual --update {page}"
            pytest.fail("\n\n".join([*reader.faults, cure]), pytrace=False)


@pytest.mark.parametrize("page", all_pages(), ids=name_of)
def test_a_pages_examples_do_what_it_shows_until_it_needs_a_service(page, tmp_path):
    assert_is_right(page, tmp_path)


def pages_with_services():
    for page in filter(services_of, all_pages()):
        is_spark = "spark" in services_of(page)
        marks = [pytest.mark.spark, pytest.mark.newest_spark] if is_spark else [pytest.mark.manual]
        yield pytest.param(page, marks=marks, id=name_of(page))


@pytest.mark.parametrize("page", list(pages_with_services()))
def test_a_pages_examples_do_what_it_shows_on_real_services(page, tmp_path, shared_broker):
    assert_is_right(page, tmp_path, shared_broker)


def test_every_fence_is_run_or_has_a_reason_not_to_be():
    unchecked = [
        f"{name_of(page)}:{block.line}" for page in all_pages() for block in unchecked_blocks(page)
    ]
    assert not unchecked, "Write each as tools/manual/examples.py says, or see not_run.py."


def test_each_fence_that_is_not_run_still_exists():
    for name, start in (fence for fences in NOT_RUN.values() for fence in fences):
        blocks = blocks_of((ROOT / name).read_text("utf-8"))
        assert any(block.text.lstrip().startswith(start) for block in blocks), (name, start)


@pytest.mark.parametrize("opening", ["sh", "text", "python", "", 'yaml title="unused.yaml"'])
def test_a_fence_that_nothing_runs_is_found(tmp_path, opening):
    (page := tmp_path / "page.md").write_text(f"```console\n$ true\n```\n```{opening}\nx\n```\n")
    assert [block.line for block in unchecked_blocks(page)] == [4]


@pytest.mark.parametrize("page", ["~~~sh\nx\n~~~\n", "> ```sh\n> x\n> ```\n", "```sh\nx\n"])
def test_a_fence_in_another_style_is_refused(page):
    with pytest.raises(ValueError, match="can't be read"):
        blocks_of(page)


@pytest.mark.parametrize(
    ("language", "text", "fault"),
    [
        ("bbs", "prior uniform; report meen", "did you mean `mean`"),
        ("bbs", 'prior uniform; report mean; test "t" { given 1; expect n = 2 }', "n = 2"),
        ("console", "$ echo one\ntwo", "-two\n+one"),
        ("console", "$ bbstream check missing.bbs\n...", "exits with"),
        ("console", "$ false", "exits with"),
        ("console", "$ echo up &\ndown", "-down"),
        ("console", "$ echo up; exit 1\nup\n^C", "exits with"),
        ("pycon", ">>> 1 + 1\n3", "Expected:\n    3"),
    ],
)
def test_a_wrong_example_is_found(follow, language, text, fault):
    found, *_ = follow(f"# Title\n```{language}\n{text}\n```\n").faults
    assert "page.md:2: " in found
    assert fault in found


def test_files_and_the_exit_status_carry_on_to_later_commands(follow):
    reader = follow(
        '```text title="a/b.txt"\none\n```\n'
        '```text title="a/b.txt (add at the end)"\ntwo\n```\n'
        "```console\n$ cat a/b.txt; exit 3\none\ntwo\n$ echo $?\n3\n```\n"
    )
    assert reader.faults == []


def test_a_job_runs_on_and_later_commands_wait_for_its_effect(follow):
    job = "$ echo up; sleep 0.3; echo $WORD > word; sleep 60 &\nup\n"
    page = f"<!-- unseen:\n$ export WORD=late\n-->\n```console\n{job}$ cat word\nlate\n```\n"
    assert follow(page).faults == []


def test_a_job_that_dies_is_a_fault(follow):
    [fault] = follow("```console\n$ echo up &\nup\n$ sleep 1\n```\n").faults
    assert "`echo up` has ended" in fault


def test_an_address_leads_to_a_port_of_the_pages_own(follow):
    page = "```console\n$ echo localhost:9092 | tr 9 x\nlocalhost:x0x2\n$ echo :9092\n:9092\n```\n"
    [fault] = follow(page).faults
    assert "-localhost:x0x2" in fault


def test_a_page_is_followed_past_its_first_service_only_with_services(follow):
    assert follow("<!-- needs: kafka -->\n```console\n$ echo one\ntwo\n```\n").faults == []


def test_live_output_may_differ_in_its_times_and_in_the_last_digits_of_counts():
    assert roughly("2026-12-31 03:44  21,601  5") == roughly("2027-01-02 10:00:01.5  21,600  5")
    assert roughly("21,601  5") not in (roughly("21,901  5"), roughly("21,601  6"))


def test_an_update_replaces_only_the_outputs_that_differ(follow):
    page = "1. Run:\n\n   ```console\n   $ seq 3\n   1\n   ...\n   $ echo new\n   old\n   ```\n"
    assert with_texts(page, follow(page).corrections) == page.replace("old", "new")


def test_an_update_keeps_the_dots_around_a_line_that_changed(follow):
    page = "```console\n$ echo start; echo 20 passed; echo end\n...\n19 passed\n...\n```\n"
    assert with_texts(page, follow(page).corrections) == page.replace("19", "20")


@pytest.mark.parametrize(
    ("shown", "is_match"),
    [("a\n...\n", True), ("...\nc 1s\n", True), ("a\nb\nc ...s\n", True), ("a...\n", False)],
)
def test_dots_stand_for_lines_or_for_part_of_one(shown, is_match):
    assert matches(shown, "a  \nb\nc 1s\n\n") == is_match
