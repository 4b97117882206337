"""Which replica runs a pipeline, and on which spec, when their files may differ.

Each replica announces its files and what it runs. All of them then apply the same rules:

1. A pipeline belongs to the replica that Kafka assigns it to, unless another is better able to
   run it. If none has a usable file, it runs on its saved spec.
2. The spec in force stays while any replica's file still has it. So a handover changes nothing,
   and an edit applies once it has reached them all.
3. A pipeline stays while any replica has its file, usable or not.
4. A replica that has gone still counts for a while, or else its crash would look like an edit. It
   stops counting for a file that is edited or deleted after it has gone.

This module does no I/O. Times are in epoch seconds.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

# After a replica leaves, how long its spec files still keep a pipeline running (the first line),
# and hold back an edit (the second line, longer if an alert may be firing).
KEEPS_PIPELINE_SECONDS = 3600
KEEPS_SPEC_SECONDS, KEEPS_FIRING_SPEC_SECONDS = 30, 900
_ANY_REVISION = "*"  # stands for the unknown revision of a replica that announces nothing


class Announcement(msgspec.Struct, frozen=True):
    """What one replica tells the others. Each mapping is by pipeline name."""

    time: float = 0
    modified_at: float = 0  # when this replica's newest spec file was modified
    files: dict[str, str | None] = {}  # each spec file's revision, or None if the file is unusable
    running: dict[str, str] = {}  # the revision of the spec that this replica runs
    outputs: dict[str, tuple[float, str]] = {}  # each pipeline's last start time and output topic
    deleted: dict[str, float] = {}  # when this replica saw the spec file deleted
    retired: dict[str, float] = {}  # when this replica ended a removed pipeline and its alerts


@dataclass(frozen=True)
class GroupView:
    """The group as one replica sees it now.

    A member with no announcement runs an older release. It takes whatever Kafka assigns to it,
    and may have any file.
    """

    me: str
    now: float
    members: Collection[str]  # the replicas in the consumer group, and `me`
    announcements: Mapping[str, Announcement]
    last_seen: Mapping[str, float] = field(default_factory=dict)  # when each was last in the group

    def names(self) -> set[str]:
        """Return the pipelines that someone has a file for, still runs, or has yet to retire."""
        known = {n for each in self.announcements.values() for n in (*each.files, *each.deleted)}
        running = {name for each in self._present().values() for name in each.running}
        return {name for name in known if self.has_file(name) or self.is_unretired(name)} | running

    def runs_elsewhere(self, name: str) -> bool:
        """Whether another member runs the pipeline, or might, as it makes no announcements."""
        others = (self.announcements.get(each) for each in self.members if each != self.me)
        return any(each is None or name in each.running for each in others)

    def owner(self, name: str, assignee: str) -> str:
        present = self._present()
        if assignee not in present:
            return assignee
        revisions = {each.files.get(name) for each in present.values()} - {None}

        def ability(member: str) -> tuple[bool, bool, bool, str]:
            files, running = present[member].files, present[member].running
            runs_well = name in running and (not revisions or running[name] in revisions)
            can_run = bool(files.get(name)) or runs_well
            return can_run, can_run or name in files, member == assignee, member

        return max(present, key=ability)

    def output(self, name: str) -> str | None:
        """The output topic with which the pipeline last started, on any replica."""
        starts = [
            each.outputs[name] for each in self.announcements.values() if name in each.outputs
        ]
        return max(starts)[1] if starts else None

    def has_file(self, name: str) -> bool:
        others = self._others(self.deleted_at(name), KEEPS_PIPELINE_SECONDS)
        return any(name in each.files for each in (self.announcements[self.me], *others))

    def deleted_at(self, name: str) -> float:
        """When a replica last saw the pipeline's file go, or 0."""
        return max(each.deleted.get(name, 0) for each in self.announcements.values())

    def is_unretired(self, name: str) -> bool:
        """Whether the spec file was deleted, but no replica has yet ended the pipeline's alerts."""
        started = max(each.outputs.get(name, (0,))[0] for each in self.announcements.values())
        retired = max(each.retired.get(name, 0) for each in self.announcements.values())
        return bool(self.deleted_at(name)) and started > retired

    def keeps(self, name: str, revision: str, edited_at: float, *, may_fire: bool) -> bool:
        """Whether another replica still has `revision`, so that our file's edit must wait."""
        return bool({revision, _ANY_REVISION} & self._revisions(name, edited_at, may_fire))

    def agrees(self, name: str, revision: str, edited_at: float) -> bool:
        """Whether all other replicas' files match `revision`, so the saved spec can be ignored."""
        return self._revisions(name, edited_at, may_fire=True) <= {revision}

    def _revisions(self, name: str, edited_at: float, may_fire: bool) -> set[str]:
        """Return the revisions that the files of the other replicas have."""
        seconds = KEEPS_FIRING_SPEC_SECONDS if may_fire else KEEPS_SPEC_SECONDS
        since = max(edited_at, self.now - seconds)
        recent = {*self.members, *(each for each, at in self.last_seen.items() if at > since)}
        unknown = {_ANY_REVISION} if recent - self.announcements.keys() else set()
        others = self._others(edited_at, seconds)
        return unknown | {found for each in others if (found := each.files.get(name))}

    def _present(self) -> dict[str, Announcement]:
        return {
            each: self.announcements[each] for each in self.members if each in self.announcements
        }

    def _others(self, changed_at: float, seconds: float) -> Iterator[Announcement]:
        """Yield other replicas' announcements: members', and those of replicas that left within the
        last `seconds` but were still here at `changed_at`."""
        for member, announcement in self.announcements.items():
            seen = max(announcement.time, self.last_seen.get(member, 0))
            # Replicas announce after any file change, so an older announcement means it had left.
            still_counts = announcement.time > changed_at and seen > self.now - seconds
            if member != self.me and (member in self.members or still_counts):
                yield announcement
