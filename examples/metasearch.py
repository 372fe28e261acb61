"""Search the standard library's docstrings with four retrievers, and fuse their answers.

    python examples/metasearch.py "read a compressed file"

The aggregator first learns from some unlabelled queries how far to trust each retriever.
"""

import ast
import math
import random
import re
import sqlite3
import sys
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

from ulara import Aggregator

DEPTH = 30


def words(text):
    return re.findall(r"[a-z0-9]+", text.lower())


def docstrings():
    """{dotted name: docstring} for the top-level modules. They are parsed, never imported."""
    found = {}

    def visit(node, name):
        if text := ast.get_docstring(node):
            found[name] = text
        for child in node.body:
            if isinstance(child, ast.ClassDef | ast.FunctionDef) and child.name[0] != "_":
                visit(child, f"{name}.{child.name}")

    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        visit(ast.parse(path.read_bytes()), path.stem)
    return found


def full_text(documents, tokenizer, terms):
    """SQLite's FTS5 with its BM25, over whatever `terms` makes of a query."""
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE VIRTUAL TABLE docs USING fts5(name, body, tokenize={tokenizer})")
    database.executemany("INSERT INTO docs VALUES (?, ?)", documents.items())

    def search(query):
        match = " OR ".join(f'"{term}"' for term in terms(query)) or '""'
        statement = "SELECT name, -rank FROM docs WHERE docs MATCH ? ORDER BY rank LIMIT ?"
        return database.execute(statement, (match, DEPTH)).fetchall()

    return search


def trigrams(query):
    return sorted({word[at : at + 3] for word in words(query) for at in range(len(word) - 2)})


def tf_idf(documents):
    """Cosine similarity between TF-IDF vectors."""
    counts = {name: Counter(words(f"{name} {text}")) for name, text in documents.items()}
    frequency = Counter(word for each in counts.values() for word in each)
    idf = {word: math.log(len(counts) / n) for word, n in frequency.items()}
    postings = defaultdict(list)
    for name, each in counts.items():
        vector = {word: (1 + math.log(n)) * idf[word] for word, n in each.items()}
        length = math.hypot(*vector.values())
        for word, weight in vector.items():
            postings[word].append((name, weight / length))

    def search(query):
        scores = Counter()
        for word in words(query):
            for name, weight in postings.get(word, ()):
                scores[name] += idf[word] * weight
        return scores.most_common(DEPTH)

    return search


def title_match(documents):
    """The share of a name's words that are in the query. It gives ids without scores."""
    titles = {name: set(words(name)) for name in documents}

    def search(query):
        asked = set(words(query))
        shares = Counter({name: len(asked & title) / len(title) for name, title in titles.items()})
        return [name for name, share in shares.most_common(DEPTH) if share]

    return search


def main(query):
    documents = docstrings()
    retrievers = {
        "bm25": full_text(documents, "porter", words),
        "trigram": full_text(documents, "trigram", trigrams),
        "tf-idf": tf_idf(documents),
        "title": title_match(documents),
    }

    def ask(text):
        return {name: search(text) for name, search in retrievers.items()}

    aggregator = Aggregator(top=5)
    # The openings of some docstrings stand in for a day's queries.
    for text in random.Random(0).sample(list(documents.values()), 60):
        aggregator.learn(ask(" ".join(words(text)[:6])))

    print(f"Weights, learned over {len(documents)} docstrings:")
    for name, weight in sorted(aggregator.weights().items(), key=lambda pair: -pair[1]):
        print(f"  {weight:.2f}  {name}")
    print(f"Results for {query!r}:")
    for name in aggregator.fuse(ask(query)).items:
        print(f"  {name}: {documents[name].splitlines()[0]}")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "recursively delete a directory tree")
