from ulara.feedback.refit import LONGEST_WAIT_SECONDS, RefitPolicy


def test_a_large_training_set_waits_for_labels_requests_or_time():
    def is_due(**later):
        policy = RefitPolicy()
        policy.note_fit("s", 0, now=0)
        return policy.consider("s", **{"size": 800, "changes": 1, "requests": 0, "now": 1} | later)

    assert not is_due()
    assert is_due(size=64)
    assert is_due(changes=100)
    assert is_due(requests=6400)
    assert is_due(now=LONGEST_WAIT_SECONDS + 1)
    assert not is_due(changes=0, now=LONGEST_WAIT_SECONDS + 1)


def test_only_time_makes_a_failed_fit_due_again():
    policy = RefitPolicy()
    policy.note_fit("s", 0, now=0, has_failed=True)
    assert not policy.consider("s", size=1, changes=9, requests=9, now=1)
    assert policy.consider("s", size=1, changes=9, requests=9, now=LONGEST_WAIT_SECONDS + 1)
    policy.keep_only([])
    assert (policy.due, policy.fitted_at) == (set(), {})
