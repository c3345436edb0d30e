"""Checks that what clients saw of one tag is linearisable."""

from dataclasses import dataclass

Versions = tuple[str, ...]  # The digests of a tag's bundles, the latest first.
VERSIONS_KEPT = 10


@dataclass(frozen=True)
class Operation:
    """`kind` is move, rollback, refused rollback, list or fetch."""

    kind: str
    began: float
    ended: float
    versions: Versions = ()

    def after(self, tag: Versions) -> Versions | None:
        """Returns None if the operation cannot have had its answer from this tag."""
        if self.kind == "move":
            return tag if tag[:1] == self.versions else (self.versions + tag)[:VERSIONS_KEPT]
        if self.kind == "rollback":
            return tag[1:] if len(tag) > 1 else None
        if self.kind == "refused rollback":
            return tag if len(tag) <= 1 else None
        return tag if self.versions == (tag if self.kind == "list" else tag[:1]) else None


def first_violation(history: list[Operation]) -> Operation | None:
    """Returns the first operation at whose end no order explains all the answers so far."""
    # A state is the tag, and those of the operations under way that have taken effect.
    states: set[tuple[Versions, frozenset[Operation]]] = {((), frozenset())}
    under_way: set[Operation] = set()
    events = [(each.began, each) for each in history] + [(each.ended, each) for each in history]
    for _, operation in sorted(events, key=lambda event: event[0]):
        if operation not in under_way:
            under_way.add(operation)
            continue
        fresh = states
        while fresh:
            fresh = {
                (changed, done | {other})
                for tag, done in fresh
                for other in under_way - done
                if (changed := other.after(tag)) is not None
            } - states
            states = states | fresh
        under_way.remove(operation)
        states = {(tag, done - {operation}) for tag, done in states if operation in done}
        if not states:
            return operation
    return None
