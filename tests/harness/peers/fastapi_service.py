"""A FastAPI service, which knows nothing of agents."""

import json
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from .loopback import serve

app = FastAPI()


class Question(BaseModel):
    question: str


@app.post("/ask")
def ask(body: Question):
    return {"answer": f"echo: {body.question}"}


@app.post("/stream")
def stream(body: Question):
    lines = (json.dumps({"answer": piece}) + "\n" for piece in ["echo: ", body.question])
    return StreamingResponse(lines, media_type="application/x-ndjson")


@app.get("/orders/{number}", operation_id="order")
def order(number: int, fields: Annotated[list[str] | None, Query()] = None):
    """Finds an order by its number."""
    if number == 0:
        raise HTTPException(404, "No such order")
    return {"number": number, "fields": fields}


serve(lambda _: app)
