"""Reads a timeline, and holds it to the rules of the trace event format that Perfetto enforces."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal


@dataclass(eq=False)
class Slice:
    """Times are exact microseconds."""

    rank: int
    track: str
    name: str
    category: str
    begin: Decimal
    end: Decimal
    args: dict
    parent: "Slice | None" = field(default=None, repr=False)


class Timeline:
    def __init__(self, path):
        text = path.read_text(encoding="utf-8")
        events = json.loads(text, parse_float=Decimal)["traceEvents"]
        assert {event["ph"] for event in events} <= set("MXsf")
        assert "\\u" not in text

        def metadata(name):
            return [event for event in events if event["ph"] == "M" and event["name"] == name]

        rank_of = {event["pid"]: event["args"]["rank"] for event in metadata("cohort_rank")}
        self.ranks = {event["args"]["rank"]: event["args"] for event in metadata("cohort_rank")}
        self.titles = {rank_of[e["pid"]]: e["args"]["name"] for e in metadata("process_name")}
        tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in metadata("thread_name")}
        numbers = Counter([*rank_of, *(tid for _, tid in tracks)])
        assert all(number > 0 and uses == 1 for number, uses in numbers.items())

        self.slices = []
        stacks = defaultdict(list)
        ends = {"s": {}, "f": {}}
        for event in sorted((e for e in events if e["ph"] != "M"), key=lambda e: e["ts"]):
            where = event["pid"], event["tid"]
            stack, begin = stacks[where], event["ts"]
            if event["ph"] != "X":
                assert event["id"] < 2**53 and event["id"] not in ends[event["ph"]], event
                assert event["ph"] == "s" or event["bp"] == "e", event
                assert stack[-1].begin <= begin <= stack[-1].end, event
                ends[event["ph"]][event["id"]] = stack[-1]
                continue
            while stack and stack[-1].end <= begin:
                stack.pop()
            end, parent = begin + event["dur"], stack[-1] if stack else None
            assert 0 <= begin <= end and (not parent or end <= parent.end), event
            rank, name, args = rank_of[event["pid"]], event["name"], event["args"]
            stack.append(Slice(rank, tracks[where], name, event["cat"], begin, end, args, parent))
            self.slices.append(stack[-1])
        self.arrows = [(ends["s"].get(key), ends["f"].get(key)) for key in {*ends["s"], *ends["f"]}]

    def find(self, name, rank=None):
        return [s for s in self.slices if s.name == name and rank in (None, s.rank)]

    def only(self, name, rank):
        (found,) = self.find(name, rank)
        return found
