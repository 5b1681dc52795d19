"""Writes reference.json: the fp32 vectors that the int8 encoder must match.

Run it with the `sentence-transformers` package installed.
"""

import json
from pathlib import Path

from sentence_transformers import SentenceTransformer

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
TEXTS = [
    "",
    "hi",
    "I was charged twice",
    "Where's order #A-1029?? It's 3 days late 😡",
    "Ich möchte eine Rückerstattung für mein Café-Abo",
    "我想申请退款",
    "SELECT name FROM users WHERE id = 7;\n\t-- why is this slow",
    "Longer than either model reads. " * 60,
]

cases = [
    {"model": name, "text": text, "vector": [round(float(value), 4) for value in vector]}
    for name in MODELS
    for text, vector in zip(
        TEXTS, SentenceTransformer(name).encode(TEXTS, normalize_embeddings=True), strict=True
    )
]
lines = ",\n".join(json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
Path(__file__).with_name("reference.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")
