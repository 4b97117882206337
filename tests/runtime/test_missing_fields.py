"""A live run has no end at which to say that its spec doesn't fit."""

from bbstream.clock import Clock, wall_clock


def test_a_live_run_says_soon_and_again_that_a_field_is_missing(runner, caplog):
    seconds = [0.0]
    runner.write("in.jsonl", '{"service": "pay", "value": 1}\n')
    clock = Clock(wall_clock, lambda: seconds[0])
    pipeline = runner.pipeline('where servce != "batch"', "in.jsonl", follow=True, clock=clock)
    pipeline.start()
    while not pipeline.status.records.filtered:
        pipeline.step()
    said = []
    for seconds[0] in (1, 6, 30, 70):
        pipeline.step(0)
        said.append(caplog.text.count('did you mean "service"'))
    pipeline.close()
    assert (said, len(pipeline.status.input_warnings)) == ([0, 1, 1, 2], 1)
