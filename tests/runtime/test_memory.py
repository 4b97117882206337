"""Runs that depend on earlier records, with saved state."""

START = "2026-03-04T12:00:00Z stdout"


def test_units_go_on_in_the_next_run_and_the_log_tells_of_the_rest(runner):
    spec = 'per user; trial kind == "t"; success kind == "s" within 1d; time day; compare arm'
    runner.write(
        "in.csv", "user,kind,day,arm\n1,t,2026-03-01,A\n1,t,2026-03-02,B\n2,t,2026-03-02,A\n"
    )
    first = runner.run(spec, "in.csv", saved=True)
    assert first.counts == {"A": (0, 1)}
    assert "not yet counted: 1." in first.log and "counted in its first: 1." in first.log
    runner.write("in.csv", "2,s,2026-03-03,\n1,s,2026-03-03,\n", "a")
    assert runner.run(spec, "in.csv", saved=True).counts == {"A": (1, 2)}


def test_half_a_sample_is_not_taken_for_a_restart(runner):
    spec = "counts ok of total cumulative"
    runner.write("in.csv", "ok,total\n10,100\n20,200\n30,30")
    first = runner.run(spec, "in.csv", saved=True)
    assert (first.counts, "waits until it has a line end" in first.log) == ({"": (10, 100)}, True)
    runner.write("in.csv", "0\n", "a")
    assert runner.run(spec, "in.csv", saved=True).counts == {"": (20, 200)}


def test_samples_are_not_saved_as_read_until_they_are_counted(runner):
    spec = "counts ok of total cumulative; time day"
    runner.write("in.csv", "day,ok,total\n2026-03-02,5,9\n2026-03-01,1,1\n")
    pipeline = runner.pipeline(spec, "in.csv", saved=True)
    pipeline.start()
    while not pipeline.status.records.accepted:
        pipeline.step()
    pipeline.stopping = lambda: True
    assert not pipeline.step()
    pipeline.close()
    assert runner.run(spec, "in.csv", saved=True).counts == {"": (4, 8)}


def test_a_container_line_is_joined_across_runs(runner):
    spec = "parse as cri; parse log as logfmt; success log.ok; by log.k"
    runner.write("in.log", f"{START} F k=ab ok=0\n{START} P k=a\n")
    assert "has not ended" in runner.run(spec, "in.log", saved=True).log
    runner.write("in.log", f"{START} F b ok=1\n", "a")
    assert runner.run(spec, "in.log", saved=True).counts == {"ab": (1, 2)}
