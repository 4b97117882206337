"""Gates: `require`, `--require` and the check route, and the simpler `--fail-on-alert` and
`--abort-when`.

A gate fails unless the evidence shows that it may pass. These are its rules.

1. It judges every key but a baseline, on the key's last report (`reports.py`). With windows, that
   is the last window of the whole input and the one that ends with the key's newest event. If
   windows don't overlap, the key's previous one must pass too, as its last may hold only seconds.
   A window that ends after the input's newest step is partial, and is never judged.
2. The condition must be true as written. A null, or a measure of no events, is not true.
3. It must stay true under each `Assumption`, and under all of them together (`recounting.py`):
   - Prior: with `jeffreys` in place of the spec's prior.
   - Rejects: if the key's rejected records were all failures, and if they were all successes.
   - Ramp: when arms are compared only within the same stretches of time.
   - Strata: with the trials that `stratify` leaves out, because another arm lacks their stratum.
   Under `stratify` and `cluster` the assumptions act on the effective counts. Rejects are then put
   in the stratum where they weigh most, or in one cluster.
4. The key must pass the checks that don't read the condition (`checks.py`):
   - Silence: it didn't stop while the input went on.
   - Split: its arms got the traffic that `split` planned.
   - It has what the other checks need: readable times, and the spans of the spec in force.
   - Its share of rejects is within the limit, wherever a limit replaces the Rejects check.

`Gates` (`gate.py`) follows a pipeline, and collects what these rules read: the reports, and each
key's times and rejects (`traffic.py`). The command and the check route both get their answer from
`judge`, in `verdict.py`.
"""

from bbstream.runtime.gates.gate import Gates
from bbstream.runtime.gates.verdict import Question, Verdict

__all__ = ["Gates", "Question", "Verdict"]
