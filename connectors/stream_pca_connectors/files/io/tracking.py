"""Which files have something to read, as they grow, move, rotate and go away."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from stream_pca_connectors.files.formats import FORMATS
from stream_pca_connectors.files.io.compaction import refuse_compacted
from stream_pca_connectors.files.io.fingerprint import HEAD, Digest
from stream_pca_connectors.files.io.identity import Identity, identify, is_replay, replaced
from stream_pca_connectors.files.io.ledger import Entry, Ledger
from stream_pca_connectors.files.io.location import Location, Signature
from stream_pca_connectors.files.io.rotation import Folders, log_of, possible_log_of, unpacked
from stream_pca_connectors.files.io.stream import RewrittenError, Stream
from stream_pca_connectors.files.reader import Context, Reader
from stream_pca_connectors.protocol import OtherDataError, SourceError

log = logging.getLogger(__name__)

_MOST_TOLD = 20


@dataclass(eq=False)
class TrackedFile:
    """A name that is being watched, and the entry of what it holds."""

    location: Location
    entry: Entry
    stream: Stream | None = None
    reader: Reader | None = None
    digest: Digest | None = None
    """Of what has been read, kept for a file that grows, to save checking it each time."""
    former: str | None = None
    """The name that it had before it was moved."""
    lost: bool = False
    """Whether it is only still there because it is open."""
    waited: bool = False
    """Whether it has given way to a file that it may be a copy of."""

    @property
    def waiting(self) -> bool:
        """Whether it is a pipe from which more may come."""
        if not (self.stream and self.stream.pipe):
            return False
        return not (self.reader.is_over() if self.reader else self.stream.ended)

    @property
    def rotated(self) -> bool:
        """Whether its last line will not grow. Its writer may go on until it has a new file."""
        name = self.location.key
        former = self.former or (log_of(name) if log_of(name) != unpacked(name) else None)
        successor = Location(former).signature() if former else None
        return self.lost or bool(successor and successor.size)

    def signature(self) -> Signature | None:
        """That of the open file, whatever has become of its name."""
        return self.stream.signature() if self.stream else self.location.signature()

    def close(self) -> None:
        if self.stream:
            self.stream.close()
        self.stream = self.reader = None


class Tracker:
    def __init__(self, context: Context, *, follow: bool, resumable: bool) -> None:
        self._context, self._follow, self._looked = context, follow, False
        self._thorough = follow or resumable
        """Whether a file may have changed or gone by the time that it is compared with another."""
        self.ledger = Ledger()
        self.files: dict[Entry, TrackedFile] = {}
        self._logs: dict[str, tuple[int, str]] = {}
        """Those found rotated in this look: when each was last seen written, and where it went."""
        self._vacated: list[Entry] = []
        """Those that have gone since the last look."""
        self._told = 0

    def restore(self, entries: list[Entry], listed: list[Location], *, same_specs: bool) -> None:
        """Take the entries of a snapshot. Then `look`."""
        self.ledger, self.files, self._looked = Ledger(entries), {}, False
        places = defaultdict(list)  # URLs that differ only in their secrets have one name
        for location in reversed(listed):
            places[location.key].append(location)
        for entry in entries:
            if entry.gone:
                continue
            if places[entry.name]:
                self.files[entry] = TrackedFile(places[entry.name].pop(), entry)
            elif same_specs and Location(entry.name).regular:
                self.files[entry] = TrackedFile(Location(entry.name), entry)
            else:
                self.drop(TrackedFile(Location(entry.name), entry))

    def drop(self, file: TrackedFile) -> None:
        """Hear that a name no longer leads to its entry. Whatever it leads to now is a newcomer."""
        file.close()
        self.files.pop(file.entry, None)
        if file.entry.mark:
            self.ledger.change(file.entry, gone=True)
        else:
            self.ledger.remove(file.entry)
        self._vacated.append(file.entry)

    def look(self, listed: list[Location], *, same_specs: bool = True) -> list[TrackedFile]:
        """The files with something to read, those with the oldest rows first."""
        folders, changed, self._logs = Folders(), [], {}
        for file in list(self.files.values()):
            with file.location.explained():
                changed += [file] if self._has_changed(file, folders) else []
        vacated, self._vacated = self._vacated, []
        keys = {location.key for location in listed}
        watched = {_name(file.location) for file in self.files.values()}
        newcomers = {name: each for each in listed if (name := _name(each)) not in watched}
        sought = [entry for entry in vacated if same_specs or entry.name in keys]
        for name in self._successors(sought, keys, watched, folders):
            newcomers.setdefault(name, Location(name))
        refuse_compacted(self.ledger, newcomers, self._context)
        new = [*map(self._watch, newcomers.values())]
        for entry, fault in self._faults(vacated, keys, same_specs).items():
            in_place = entry.name in keys and FORMATS[entry.state.get("format", "csv")].in_place
            if in_place or not (self._follow and self._looked):
                raise fault
            log.warning("%s, and no copy of it is in sight; going on", fault.args[0])
        self._looked = True
        changed.sort(key=lambda file: file.entry.done or not file.entry.mark)
        return changed + self._in_order(new)

    def _watch(self, location: Location) -> TrackedFile:
        seen = None if location.remote else location.signature()
        entry = Entry(location.key, seen=(seen or Signature())._replace(changed=0))
        self.ledger.add(entry)
        return self.files.setdefault(entry, TrackedFile(location, entry))

    def _in_order(self, files: list[TrackedFile]) -> list[TrackedFile]:
        """A log's rotated files go first, from the oldest, and all else keeps its order."""
        logs = {f"{at}{os.sep}{os.path.split(name)[1]}" for name, (_, at) in self._logs.items()}

        def age(file: TrackedFile) -> tuple[int, int]:
            name = file.location.key
            if name in self._logs:
                return 1, 0
            return (0, file.entry.seen.modified) if possible_log_of(name) in logs else (2, 0)

        return sorted(files, key=age) if logs else files

    def _has_changed(self, file: TrackedFile, folders: Folders) -> bool:
        entry, location, live = file.entry, file.location, self._looked
        if live and entry.done and location.remote:
            return False
        now = location.signature()
        if now and not now.size and location.pipe:
            return not entry.done or not live
        if file.stream:
            if not now or now.inode != file.stream.signature().inode:
                self._trace(file, folders)
                return file.entry in self.files
            return now != entry.seen or bool(entry.leftover and file.rotated)
        if now and now == entry.seen and now.changed and entry.done:
            return bool(live and entry.leftover and file.rotated)
        if now and not entry.mark and (location.remote or now[:3] == entry.seen[:3]):
            return True
        in_place = now and entry.mark and now.inode == entry.seen.inode
        if in_place and (file.digest or self._opens_alike(location, entry)):
            return True
        self.drop(file)
        return False

    def _opens_alike(self, location: Location, entry: Entry) -> bool:
        """Only the start is looked at here. `open` checks the rest."""
        with suppress(SourceError), location.explained(), Stream(location) as stream:
            return stream.opens_as(entry.mark)
        return True  # and `open` reports the fault

    def _trace(self, file: TrackedFile, folders: Folders) -> None:
        """Follow an open file that has lost its name."""
        name, inode = file.location.key, (file.signature() or Signature()).inode
        if moved := folders.renamed(name, inode):
            file.former, file.location = file.former or name, Location(moved)
            self.ledger.change(file.entry, name=moved)
            self._note_rotation(name, file.entry, os.path.split(moved)[0])
        elif (found := self._recognise(file.location)) and found.entry is file.entry:
            self.drop(file)  # it is a longer copy, as rsync makes
        else:
            file.lost = True

    def _recognise(self, location: Location) -> Identity | None:
        if not location.pipe:
            with suppress(SourceError), location.explained(), Stream(location) as stream:
                return identify(self.ledger, stream)
        return None

    def _note_rotation(self, log: str, entry: Entry, folder: str) -> None:
        since = entry.seen.modified
        self._logs[log] = min(since, self._logs.get(log, (since,))[0]), folder

    def _successors(
        self, vacated: list[Entry], listed: set[str], watched: set[str], folders: Folders
    ) -> list[str]:
        """Files that the source does not name, and that its files have become."""
        found, tried = list[str](), listed | watched
        for entry in vacated:
            name, folder = entry.name, os.path.split(entry.name)[0]
            if entry.mark and Location(name).regular and self._opens_alike(Location(name), entry):
                continue
            # A name that is in use again is a log's, whose old files may be in a folder below.
            places = [folder, *folders.within(folder)] if name in listed else [folder]
            log = _named_log(name, listed) or name
            for other in (other for place in places for other in folders.rotated(log, place)):
                if (place := os.path.split(other)[0]) == folder or self._recognise(Location(other)):
                    self._note_rotation(log, entry, place)
                    break
            if entry.mark:
                moved = folders.renamed(name, entry.seen.inode)
                alike = (other for place in places for other in folders.alike(log_of(name), place))
                suspects = {*alike, moved or name} - tried - {name}
                tried |= suspects
                found += sorted(other for other in suspects if self._recognise(Location(other)))
            else:  # none of it has been read, so only a name can show what it became
                found += [each for each in folders.alike(name) if each != name == unpacked(each)]
        for log, (since, folder) in self._logs.items():  # a file may have come and gone unseen
            for other in {*folders.rotated(log, folder)} - listed - watched:
                now = Location(other).signature()
                found += [other] if now and now.modified >= since else []
        return [name for name in found if name not in watched]

    def _faults(
        self, vacated: list[Entry], listed: set[str], same_specs: bool
    ) -> dict[Entry, SourceError]:
        """What to say of the files that have gone with rows that may be unread."""
        if not vacated:
            return {}
        faults: dict[Entry, SourceError] = {}
        folders = {os.path.split(name)[0] for name in listed}
        copies = {entry.mark.opening for entry in self.files if entry.copy and entry.mark}
        unread = [entry for entry in self.files if not entry.mark]
        traces = {trace for entry in unread for trace in (entry.seen.inode, _family(entry))}
        for entry in vacated:
            name = entry.name
            if not entry.mark:
                waited = self._looked and entry.seen.size and not entry.done
                if waited and not {entry.seen.inode, _family(entry)} & traces:
                    faults[entry] = SourceError(f"{name} went away before it was read")
            # Rotation removes the oldest of a log's files, and gives its name to the next.
            elif name in listed and log_of(name) == unpacked(name) and not _named_log(name, listed):
                if not (entry.done and (entry.copy or entry.mark.opening in copies)):
                    faults[entry] = replaced(name)
            elif not same_specs and (
                os.path.split(name)[0] not in folders or Location(name).regular
            ):
                faults[entry] = OtherDataError(f"the snapshot was reading {name}, not this source")
            elif not entry.done:
                faults[entry] = OtherDataError(f"{name} is gone, and only a part of it was read")
        for other in unread:
            found = self._recognise(self.files[other].location) if faults else None
            if found and (found.entry.done or not found.start_only):
                for entry in found.entries:
                    faults.pop(entry, None)
        return faults

    def open(self, file: TrackedFile) -> TrackedFile | bool:
        """Find out what a file is, and say whether to read it, or which to read first."""
        thorough = self._thorough and not file.location.in_table  # a table's files never change
        stream = file.stream = file.stream or Stream(file.location, thorough=thorough)
        stream.peek(HEAD)
        own = file.entry
        if stream.pipe:
            return self._open_pipe(file, stream)
        if file.digest and stream.signature().inode == own.seen.inode:
            stream.go_on_from(file.digest)
            return True
        if not own.mark and self._missed_a_rotation(own, stream.opened_as):
            raise RewrittenError(f"{stream.label} was rotated before it was read")
        found = identify(self.ledger, stream, own)
        if own.mark and not own.copy and not (found and own in found.entries):
            raise RewrittenError(f"{stream.label} has changed")
        if found is None:
            if own.mark:
                self.ledger.change(own, mark=None, copy=False)
            return True
        entry, original = found.entry, self.files.get(found.entry)
        if original and original is not file and not file.waited:
            file.waited = True
            if not entry.done or original.signature() != entry.seen:
                return original
        file.waited = False
        if entry is not own:
            self._adopt(file, found)
        if file.entry.copy or (file.entry.done and not (found.more or file.entry.leftover)):
            return False
        stream.go_on_from(found.digest)
        file.digest = found.digest if entry is own and stream.growing else None
        return True

    def _missed_a_rotation(self, entry: Entry, now: Signature) -> bool:
        """Whether a name may lead to other rows than when it was listed."""
        if not entry.seen.inode or (now.size, now.modified) == entry.seen[1:3]:
            return False
        if now.inode != entry.seen.inode or now.size < entry.seen.size:
            return True
        if possible_log_of(entry.name) != entry.name:
            return False
        watched = {other.seen.inode for other in self.files}
        others = (Location(name).signature() for name in Folders().rotated(entry.name))
        return any(
            other and other.modified >= entry.seen.modified and other.inode not in watched
            for other in others
        )

    def _adopt(self, file: TrackedFile, found: Identity) -> None:
        """Go on from what was read under another name, or under this one before it was lost."""
        entry, name = found.entry, file.location.key
        if entry.name != name and not file.entry.copy:
            self._tell(file.location.label, entry.name, found)
        if entry.gone and not found.start_only:
            self.ledger.change(entry, name=name, gone=False)
        elif found.more:
            original = entry
            entry = Entry(name, entry.mark, dict(entry.state), entry.skip)
            if original.leftover:  # it is read from here
                original.skip, original.leftover = len(original.leftover["where"]), None
        else:
            whole = found.digest.mark(None) if found.start_only else entry.mark
            entry = Entry(name, whole, copy=True)
        self.ledger.remove(file.entry)
        self._assign(file, entry)

    def _assign(self, file: TrackedFile, entry: Entry) -> None:
        self.ledger.add(entry)
        del self.files[file.entry]
        file.entry, file.digest = entry, None
        self.files[entry] = file

    def _tell(self, label: str, earlier: str, found: Identity) -> None:
        self._told += 1
        if self._told == _MOST_TOLD + 1:
            log.info("more files are known by their content, and not read again")
        elif self._told <= _MOST_TOLD:
            level = logging.INFO if found.entry.gone else logging.WARNING
            more = found.more or not found.entry.done
            what = "only its later rows are read" if more else "it is not read again"
            log.log(
                level, "%s holds rows that were already read from %s, so %s", label, earlier, what
            )

    def _open_pipe(self, file: TrackedFile, stream: Stream) -> bool:
        """A pipe that starts as before is a replay, which resumes. Any other brings new rows."""
        if not file.entry.mark or (replay := is_replay(file.entry.mark, stream)):
            return True
        if replay is None:
            return False
        log.warning(
            "%s does not start as it did before, so all its rows count as new", stream.label
        )
        self.ledger.change(file.entry, gone=True)
        self._assign(file, Entry(file.entry.name))
        return True


def _named_log(name: str, listed: set[str]) -> str | None:
    """The listed log, in its folder or the one above, that a file's name shows it rotated from."""
    folder, base = os.path.split(log := possible_log_of(name))
    logs = (log, f"{os.path.split(folder)[0]}{os.sep}{base}") if log != unpacked(name) else ()
    return next((each for each in logs if each in listed), None)


def _family(entry: Entry) -> str:
    return possible_log_of(os.path.split(entry.name)[1])


def _name(location: Location) -> str:
    """What tells it from others in this process, secrets and all."""
    return location.address if location.remote else location.key
