"""The paper's two algorithms, item by item, as docs/explanation/paper.md reads them.

A query is `{ranker: {item: rank}}`. Nothing here is shared with the product.
"""

import math


def train(queries, kappas, theta, rate, exponentiated):
    """Algorithm 1. `kappas` is by ranker, and each gradient is divided by the largest κ²."""
    rankers = sorted(kappas)
    w = {i: 1 / len(rankers) if exponentiated else 0.0 for i in rankers}
    for query in queries:
        for x in sorted({item for ranks in query.values() for item in ranks}):
            r = {i: query[i].get(x, math.inf) for i in rankers}
            returned = [r[i] for i in rankers if r[i] <= kappas[i]]
            if len(returned) < theta:
                continue
            mu = sum(returned) / len(returned)
            for i in rankers:
                gradient = ((r[i] if r[i] <= kappas[i] else kappas[i] + 1) - mu) ** 2
                gradient /= max(kappas.values()) ** 2
                w[i] = w[i] * math.exp(-rate * gradient) if exponentiated else w[i] + gradient
            if exponentiated:
                total = sum(w.values())
                w = {i: w[i] / total for i in rankers}
    if exponentiated:
        return w
    lead = {i: max(w.values()) - w[i] for i in rankers}
    total = sum(lead.values())
    return {i: lead[i] / total if total > 1e-9 else 1 / len(rankers) for i in rankers}


def evaluate(query, w, kappas):
    """Algorithm 2: each item's weighted rank, of which the smallest is best."""
    values = {}
    for x in {item for i in query for item, rank in query[i].items() if rank <= kappas[i]}:
        values[x] = 0.0
        for i in query:
            r = query[i].get(x, math.inf)
            values[x] += w[i] * (r if r <= kappas[i] else kappas[i] + 1)
    return values
