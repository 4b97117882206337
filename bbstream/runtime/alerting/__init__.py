"""Pages to Alertmanager and to webhooks, which are together called receivers.

Whatever goes wrong with bbstream itself, either the page still arrives or the receivers are told
that it can't. These rules keep that promise:

1. Each open page is one stored record: the notification of its start, with its own labels and
   time. Reminders and the end are made from that record, so no edit can orphan a page. Later
   reports renew the figures in its text, and nothing else.
2. A page opens when its alert fires, and ends when the engine no longer has the alert raised.
3. What a report causes is saved in the report's commit, and is sent only after that commit.
4. A notification stays stored until its receiver has taken it. So it arrives at least once and in
   its page's order, from whichever process owns the state next. Only two kinds are ever dropped: a
   page that opens and ends in a full queue, and one that a working receiver refuses for an hour.
   (A new owner also drops Alertmanager's queued end of a page that has opened again.)
   Every receiver is told of a drop or a delay, ahead of the pages that wait.
5. The outbox has threads of its own, and outlives a pipeline that is stuck or has failed.
6. bbstream's own alerts are sent first and saved afterwards, because the trouble may be that
   nothing can be saved. The next owner of the state ends any that were saved, and a process that
   stops ends those that it could not save.
7. A copy that may have been replaced renews only the pages that Alertmanager still has open, and
   opens others for five minutes at a time. A copy that was frozen, as by SIGSTOP, sends nothing
   until it has had the time to find out whether it was replaced.
8. If the stored records vanish, the process that holds them in memory stores them again.

`outbox` keeps the records, and `sender` delivers one receiver's `queue`. `pager` raises bbstream's
own alerts and acts for a failed pipeline. `heartbeat` covers the death of the whole process.
`wording` writes a page's sentence, and `advice` adds the blame and the link as it is sent.
"""
