"""A reward function that likes short, pleasant replies.

build/troupe run configs/ppo_tiny.yaml reward=null reward.python=examples/reward_function.py:score
"""


def score(response: str) -> dict[str, float]:
    """May also take `prompt`, `label` and any field of the row, and may return one number."""
    words = response.split()
    pleasant = float(any(word in ("good", "great", "lovely") for word in words))
    brief = float(len(words) <= 4)
    return {"score": pleasant + 0.2 * brief, "pleasant": pleasant, "brief": brief}
