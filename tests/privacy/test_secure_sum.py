"""Masks cancel exactly, and the server can remove them only from the whole sum."""

import itertools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.common.errors import FedGenError
from fedgen_app.privacy import shamir
from fedgen_app.privacy.fixed_point import NARROW, WIDE, WIDEST
from fedgen_app.privacy.identity import Identity
from fedgen_app.privacy.sealing import new_secret, public_key
from fedgen_app.privacy.secure_sum import Masking, Member, Session, Terms, shares_to_reveal, unmask

VALUES = {"a": [1.5, -2], "b": [0.25, 8], "c": [-4, 2**-30], "d": [100, -3], "e": [0, 7]}


class Sum:
    def __init__(self, requests=None):
        secrets = {name: new_secret() for name in VALUES}
        keys = {
            n: Identity(n, os.urandom(32)).sign_key(public_key(secrets[n]), "run") for n in VALUES
        }
        self.session = Session(masking=Masking(nonce="1", members=keys), request="r", subject="s")
        self.terms, self.members = Terms(holders=[*VALUES], needed=2), {}
        for name in VALUES:
            request = (requests or {}).get(name, "r")
            seen = Session(masking=self.session.masking, request=request, subject="s")
            self.members[name] = Member(name, secrets[name], seen)
        self.sent = {
            n: self.members[n].mask(np.array(VALUES[n]), NARROW, self.terms) for n in VALUES
        }

    def unmask(self, survivors, holders):
        revealed = {
            holder: {
                dealer: shares_to_reveal(
                    self.session,
                    dealer,
                    self.members[holder].decrypt(dealer, self.terms, self.sent[dealer][1][holder]),
                    survivors,
                )
                for dealer in survivors
            }
            for holder in holders
        }
        masked = {name: self.sent[name][0] for name in survivors}
        return unmask(self.session, NARROW, masked, dict.fromkeys(VALUES, self.terms), revealed)


@pytest.mark.parametrize(
    ("survivors", "holders"),
    [("abcde", "abcde"), ("abcde", "bde"), ("acde", "cde"), ("bce", "bce")],
)
def test_the_sum_is_exact_whoever_drops_out_before_or_after_masking(survivors, holders):
    expected = np.sum([VALUES[name] for name in survivors], axis=0)
    assert Sum().unmask(survivors, holders).tolist() == expected.tolist()


def test_half_of_the_sites_or_fewer_cannot_unmask():
    assert Sum().unmask("abcde", "ab") is None


def test_a_site_that_is_called_a_dropout_keeps_its_own_mask():
    """The pairs' masks cancel over all five, so this is all that the server could add up."""
    total = Sum()
    everyone = sum(NARROW.from_bytes(each).astype(np.int64) for each, _ in total.sent.values())
    assert not np.allclose(
        NARROW.decode(everyone)[:-1], np.sum([*VALUES.values()], axis=0), atol=0.01
    )
    shares = total.members["b"].decrypt("c", total.terms, total.sent["c"][1]["b"])
    revealed = shares_to_reveal(total.session, "c", shares, "bcde")
    assert revealed == shares[:64] + shares[128:192]  # its mask with a, and its own


def test_sites_that_were_sent_different_models_cannot_be_summed():
    with pytest.raises(FedGenError, match="shares from c are not for this sum"):
        Sum({"c": "another model"}).unmask("abcde", "abd")


def test_the_server_cannot_lower_a_sites_terms():
    total = Sum()
    with pytest.raises(FedGenError, match="not for this sum"):
        total.members["b"].decrypt("a", Terms(holders=[*VALUES], needed=1), total.sent["a"][1]["b"])


def test_a_corrupt_reply_is_noticed():
    total = Sum()
    total.sent["a"] = os.urandom(len(total.sent["a"][0])), total.sent["a"][1]
    with pytest.raises(FedGenError, match="do not cancel"):
        total.unmask("abcde", "abc")


def test_masked_zeros_look_random():
    total = Sum()
    masked, _ = total.members["a"].mask(np.zeros(20_000), NARROW, total.terms)
    assert np.unpackbits(np.frombuffer(masked, np.uint8)).mean() == pytest.approx(0.5, abs=0.005)
    assert len(np.unique(np.frombuffer(masked, np.uint64))) == 20_001


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**19 / 5])
def test_a_number_that_would_overflow_the_sum_stays_at_its_site(value):
    total = Sum()
    with pytest.raises(FedGenError, match="too large to add"):
        total.members["a"].mask(np.array([value]), NARROW, total.terms)


@pytest.mark.parametrize("ring", [NARROW, WIDE, WIDEST])
@given(st.lists(st.floats(-1, 1), min_size=2, max_size=2))
def test_fixed_point_adds_as_floats_do(ring, shares):
    values = np.array(shares) * ring.limit(2) * 0.99
    parts = [ring.from_bytes(ring.to_bytes(ring.encode(values[at : at + 1]))) for at in (0, 1)]
    [total] = ring.decode(parts[0].astype(np.int64) + parts[1])
    assert total == pytest.approx(values.sum(), rel=1e-15, abs=2.0**-ring.fraction_bits)


def test_any_three_of_five_shares_give_the_secret_and_two_do_not():
    secret = os.urandom(30) + b"\xff\xff"
    shares = list(enumerate(shamir.split(secret, 3, 5)))
    assert {shamir.combine(dict(each)) for each in itertools.combinations(shares, 3)} == {secret}
    assert secret not in {shamir.combine(dict(each)) for each in itertools.combinations(shares, 2)}
