"""The endpoint that a user of scikit-learn would write: `MODEL.pickle PORT`."""

import pickle
import sys
from operator import itemgetter
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from typing_extensions import TypedDict


class Scores(BaseModel):
    scores: list[list[float]]


def main():
    pca, names = pickle.loads(Path(sys.argv[1]).read_bytes())
    fields = dict.fromkeys(names, float) if names else {"embedding": list[float]}
    record, pick, app = TypedDict("Record", fields), itemgetter(*fields), FastAPI()

    @app.post("/transform")
    async def transform(body: record | list[record]) -> Scores:
        rows = np.array([*map(pick, body if isinstance(body, list) else [body])])
        return Scores.model_construct(scores=pca.transform(rows).tolist())

    uvicorn.run(app, port=int(sys.argv[2]), log_level="error", access_log=False)


if __name__ == "__main__":
    main()
