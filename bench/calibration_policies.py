"""Draws the policies and cases on which the router's confidence is fitted.

Only `valid` files are read. Each family is one kind of policy that people write.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accuracy import SMALL_POLICIES, Json, read

EVERYDAY = Path(__file__).with_name("routing")
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SETS = ["clinc150", "banking77", "toole", "lookalikes", "languages", "wrapped", "sgd", "crosswoz"]


@dataclass
class Policy:
    family: str
    skills: list[Json]
    # Each has its `text`, and a `skill` that is None if it is out of scope.
    cases: list[Json]
    model: str | None = None


def lines(name: str) -> list[str]:
    return (EVERYDAY / name).read_text(encoding="utf-8").splitlines()


def load(folder: Path, cases: str = "valid") -> Policy:
    """A whole set. A conversation gives its opening turn."""
    found = [
        {"text": case["turns"][0]["user"], "skill": case["turns"][0]["agent"]}
        if "turns" in case
        else case
        for case in read(folder / f"{cases}.jsonl")
    ]
    return Policy(folder.name, read(folder / "skills.jsonl"), found)


def of(skills: list[Json], cases: list[Json]) -> list[Json]:
    names = {skill["skill"] for skill in skills}
    return [case for case in cases if case["skill"] in names]


def out_of_scope(cases: list[Json]) -> list[Json]:
    return [case for case in cases if not case["skill"]]


def unlabelled(cases: list[Json]) -> list[Json]:
    return [case | {"skill": None} for case in cases]


def combine(
    sources: list[Policy], chosen: list[list[Json]], has_descriptions: bool
) -> tuple[list[Json], list[Json]]:
    """The skills that were chosen of each policy, and their cases."""
    changes = {} if has_descriptions else {"description": None}
    skills = []
    cases = []
    for number, (source, own) in enumerate(zip(sources, chosen, strict=True)):
        # A trailing mark keeps equal names apart, and is no word to the router.
        mark = "." * number
        skills += [skill | changes | {"skill": skill["skill"] + mark} for skill in own]
        cases += [case | {"skill": case["skill"] + mark} for case in of(own, source.cases)]
    return skills, cases


class Sampler:
    def __init__(self, data: Path, seed: int) -> None:
        self.random = random.Random(seed)
        self.sets = {name: load(data / name) for name in SETS}
        self.everyday = [load(path.parent) for path in sorted(EVERYDAY.glob("*/valid.jsonl"))]
        self.remarks = lines("remarks.txt")
        self.off_topic = out_of_scope(self.sets["clinc150"].cases)

    def some(self, items: list[Any], count: int) -> list[Any]:
        return self.random.sample(items, min(count, len(items)))

    def skills(self, among: list[Json], count: int, triggers: int) -> list[Json]:
        chosen = self.some(among, count)
        return [skill | {"triggers": self.some(skill["triggers"], triggers)} for skill in chosen]

    def small(self, family: str, name: str, count: int, triggers: int) -> Policy:
        """A few skills of a set, against unrelated text, some of it long."""
        skills = self.skills(self.sets[name].skills, count, triggers)
        long = unlabelled(self.some(self.sets["toole"].cases, 0 if name == "toole" else 3))
        own = self.some(of(skills, self.sets[name].cases), 40)
        return Policy(family, skills, own + self.some(self.off_topic, 20) + long)

    def among_neighbours(self, family: str, count: int, triggers: int) -> Policy:
        """Some skills of one domain, against the rest of that domain."""
        clinc = self.sets["clinc150"]
        agent = self.random.choice(clinc.skills)["agent"]
        domain = [skill for skill in clinc.skills if skill["agent"] == agent]
        skills = self.skills(domain, count, triggers)
        own = of(skills, clinc.cases)
        others = [case for case in of(domain, clinc.cases) if case not in own]
        return Policy(family, skills, self.some(own, 45) + unlabelled(self.some(others, 30)))

    def merged(self) -> Policy:
        """Broad skills, each made of several narrow ones."""
        clinc = self.sets["clinc150"]
        agents = sorted({skill["agent"] for skill in clinc.skills})
        skills = []
        cases = []
        for agent in self.some(agents, self.random.choice([3, 5, 8])):
            domain = [skill for skill in clinc.skills if skill["agent"] == agent]
            parts = self.skills(domain, self.random.choice([2, 3]), 1)
            words = " and ".join(part["skill"] for part in parts).replace("_", " ")
            texts = {
                "triggers": [part["triggers"][0] for part in parts],
                "description": words if self.random.random() < 0.6 else None,
            }
            skills.append({"agent": agent, "skill": agent} | texts)
            cases += [case | {"skill": agent} for case in of(parts, clinc.cases)]
        return Policy("merged", skills, self.some(cases, 40) + self.some(self.off_topic, 20))

    def mixed(self) -> Policy:
        """Skills of up to three everyday policies, with or without their descriptions."""
        sources = self.some(self.everyday, self.random.choice([1, 1, 2, 2, 3]))
        has_descriptions = self.random.random() >= 0.2
        chosen = [self.some(s.skills, self.random.randint(2, len(s.skills))) for s in sources]
        skills, cases = combine(sources, chosen, has_descriptions)
        own = self.some(cases, 36)
        lookalikes = [case for source in sources for case in out_of_scope(source.cases)]
        others = self.some(lookalikes, len(own) // 6) + self.some(self.off_topic, len(own) // 4)
        return Policy("mixed", skills, own + others)

    def described(self) -> Policy:
        """Some or all of the skills have only a description, as an agent's own has."""
        policy = self.random.choice([self.mixed, self.tiny])()
        share = self.random.choice([0.3, 0.6, 1])
        skills = [
            skill | {"triggers": []}
            if skill.get("description") and self.random.random() < share
            else skill
            for skill in policy.skills
        ]
        return Policy("described", skills, policy.cases)

    def padded(self) -> Policy:
        """Requests among small talk, as in a mail. Long text must not pass for a loose fit."""
        policy = self.mixed()
        own = [case for case in policy.cases if case["skill"]]
        cases = []
        for case in self.some(own, 10) + self.some(self.off_topic, 4) + self.everyday_off_topic(4):
            before, after = (self.some(self.remarks, self.random.randint(0, 2)) for _ in range(2))
            text = " ".join([*before, case["text"].rstrip(".") + ".", *after])
            cases.append(case | {"text": text})
        remarks = unlabelled([{"text": text} for text in self.some(self.remarks, 3)])
        return Policy("padded", policy.skills, cases + remarks)

    def everyday_off_topic(self, count: int) -> list[Json]:
        return unlabelled([{"text": text} for text in self.some(lines("off-topic.txt"), count)])

    def tiny(self) -> Policy:
        """A first policy, against short requests that are worded like triggers."""
        sources = self.some(self.everyday, self.random.choice([1, 2]))
        has_descriptions = self.random.random() >= 0.4
        chosen = [self.some(s.skills, self.random.choice([1, 1, 2, 3, 5])) for s in sources]
        skills, cases = combine(sources, chosen, has_descriptions)
        return Policy("tiny", skills, cases + self.everyday_off_topic(len(cases)))

    def tiny_among_strangers(self) -> Policy:
        """The same against others' requests, which the router's list of subjects covers less."""
        policy = self.tiny()
        own = [case for case in policy.cases if case["skill"]]
        return Policy("strangers", policy.skills, own + self.some(self.off_topic, 2 * len(own)))

    def english(self, draws: int) -> Iterator[Policy]:
        choice = self.random.choice
        yield from (self.sets[name] for name in ["clinc150", "banking77", "toole", "lookalikes"])
        for name, kind in [("wrapped", "bare"), ("languages", "en")]:
            plain = [case for case in self.sets[name].cases if case["kind"] == kind]
            yield Policy(f"{name}, {kind}", self.sets[name].skills, plain)
        for policy in self.everyday:
            yield Policy("everyday", policy.skills, policy.cases + self.some(self.off_topic, 8))
        sgd = self.sets["sgd"]
        yield Policy("sgd", sgd.skills, sgd.cases + self.some(self.off_topic, 20))
        for _ in range(draws):
            for name, count, triggers in SMALL_POLICIES:
                yield self.small(f"{name} {count}x{triggers}", name, count, triggers)
            name = choice(["clinc150", "clinc150", "toole", "banking77"])
            yield self.small("medium", name, choice([10, 15, 25, 40]), choice([2, 3, 5, 10]))
            yield self.among_neighbours("neighbours 10x5", 10, 5)
            yield self.among_neighbours("neighbours", choice([3, 5, 8, 10]), choice([2, 3, 5, 10]))
            yield self.merged()
            yield self.padded()
            for _ in range(3):
                yield self.mixed()
                yield self.tiny()

    def multilingual(self, draws: int) -> Iterator[Policy]:
        choice = self.random.choice
        xsid = self.sets["languages"]
        foreign = [case for case in xsid.cases if case["kind"] != "en"]
        translated = [load(p.parent, "foreign") for p in sorted(EVERYDAY.glob("*/foreign.jsonl"))]
        off_topic = [case for policy in translated for case in out_of_scope(policy.cases)]
        yield Policy("languages", xsid.skills, foreign)
        for policy in translated:
            yield Policy("translated", policy.skills, policy.cases)
        for _ in range(draws // 2):
            skills = self.skills(xsid.skills, choice([1, 2, 4, 7]), choice([2, 3, 5]))
            own = of(skills, foreign)
            others = unlabelled(self.some([case for case in foreign if case not in own], 8))
            yield Policy(
                "few languages", skills, self.some(own, 30) + others + self.some(off_topic, 8)
            )

        crosswoz = self.sets["crosswoz"]
        chinese = [c for c in foreign if c["kind"] == "zh" and c["skill"] != "BookRestaurant"]
        for _ in range(draws // 6):
            skills = self.skills(crosswoz.skills, choice([2, 3, 5]), choice([2, 3, 10]))
            own = self.some(of(skills, crosswoz.cases), 30)
            yield Policy("chinese", skills, own + unlabelled(self.some(chinese, 12)))
        for policy in self.everyday:
            yield Policy("everyday, multilingual", policy.skills, policy.cases, MULTILINGUAL)
