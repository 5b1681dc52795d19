"""The three agents of the contract review. Each one's docstring is the description on its card."""

import argparse
import re
import tomllib
from pathlib import Path

from a2a_server import Json, serve

RULES = tomllib.loads(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))
HEADING = re.compile(r"^(\d+\.[ \t].+|第[一二三四五六七八九十百零\d]+条.*)$", re.MULTILINE)
SENTENCE_END = re.compile(r"(?<=[.;])\s+|(?<=[。；])")
SEVERITIES = ["high", "medium", "low"]
WORDS = {
    "en": {
        "title": "# Contract review",
        "summary": "Risks: {high} high, {medium} medium, {low} low.",
        "high": "High: ",
        "medium": "Medium: ",
        "low": "Low: ",
    },
    "zh": {
        "title": "# 合同审查报告",
        "summary": "高风险 {high} 项，中风险 {medium} 项，低风险 {low} 项。",
        "high": "高风险：",
        "medium": "中风险：",
        "low": "低风险：",
    },
}


def extract(text: str) -> Json:
    """Splits a contract into its clauses."""
    _preamble, *pieces = HEADING.split(text)
    if not pieces:
        raise ValueError('Found no clauses. Each must start a line, as "1. Fees" or "第一条 费用".')
    clauses = [
        {"heading": heading.strip(), "text": " ".join(body.split())}
        for heading, body in zip(pieces[::2], pieces[1::2], strict=True)
    ]
    # The preamble holds the request, which may be in another language than the contract.
    contract = "".join(pieces)
    chinese = len(re.findall("[\u4e00-\u9fff]", contract)) > len(re.findall("[A-Za-z]+", contract))
    return {"language": "zh" if chinese else "en", "clauses": clauses}


def evidence(rule: Json, language: str, clause: Json) -> str | None:
    """The clause's first sentence that matches the rule."""
    for sentence in [*SENTENCE_END.split(clause["text"]), clause["heading"]]:
        match = re.search(rule[language]["pattern"], sentence, re.IGNORECASE)
        if match and ("above" not in rule or float(match[1]) > rule["above"]):
            return str(sentence).strip()
    return None


def check(contract: Json) -> Json:
    """Checks a contract's clauses for legal risks."""
    language, risks = contract["language"], []
    for name, rule in RULES.items():
        found = [
            {"clause": clause["heading"], "quote": quote}
            for clause in contract["clauses"]
            if (quote := evidence(rule, language, clause))
        ]
        if rule.get("required"):
            found = [] if found else [{"clause": None, "quote": None}]
        wording = {key: rule[language][key] for key in ("problem", "advice")}
        risks += [{"rule": name, "severity": rule["severity"]} | wording | place for place in found]
    return {"risks": risks}


def write(review: Json) -> str:
    """Writes the report of a contract review, in English or Chinese."""
    words = WORDS[review["language"]]
    risks = sorted(review["risks"], key=lambda risk: SEVERITIES.index(risk["severity"]))
    counts = {level: sum(risk["severity"] == level for risk in risks) for level in SEVERITIES}
    paragraphs = [words["title"], words["summary"].format(**counts)]
    for risk in risks:
        paragraphs.append(f"## {words[risk['severity']]}{risk['problem']}")
        if risk["clause"]:
            paragraphs.append(f"> **{risk['clause']}** {risk['quote']}")
        paragraphs.append(risk["advice"])
    return "\n\n".join(paragraphs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serves the three agents on loopback.")
    parser.add_argument("--port", type=int, default=9001, help="0 takes any free port")
    serve([extract, check, write], parser.parse_args().port)
