"""Searches with texts, in which each query is about a subject of its own."""

import hashlib


def latin(subject):
    letters = [chr(97 + byte % 26) for byte in hashlib.sha256(str(subject).encode()).digest()]
    return " ".join("".join(letters[at : at + 6]) for at in (0, 6, 12))


def chinese(subject):
    digest = hashlib.sha256(str(subject).encode()).digest()
    return "".join(chr(0x4E00 + 64 * digest[at] + digest[at + 1] % 64) for at in range(0, 12, 2))


def hits(subject, first=0, words=latin):
    """Ten items about a subject, from this place in their true order."""
    text = f"The story of {words(subject).upper()}, and more."
    return [{"id": f"{subject}-{place}", "text": text} for place in range(first, first + 10)]


def search(subject, *, is_broken=False, is_familiar=True, words=latin):
    """The arguments of `fuse`. If it is broken, `dense` answers other, recent queries."""
    dense = hits(-subject if is_broken else subject, 2, words)
    if is_broken and is_familiar:
        for place, hit in enumerate(dense, 1):
            hit["text"] = hits(subject - place, 0, words)[0]["text"]
    lists = {"bm25": hits(subject, 0, words), "dense": dense}
    return {"lists": lists, "query": f"the {words(subject)}"}
