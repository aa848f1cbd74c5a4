import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.common.errors import FedGenError
from fedgen_app.privacy.sealing import new_secret, public_key, seal, unseal

ANN, BOB, EVE = SECRETS = [new_secret() for _ in range(3)]
LABEL = ("model", "run", 3, "author")
CONTENTS = b"weights " * 500
PAYLOAD = seal(CONTENTS, [public_key(ANN), public_key(BOB)], LABEL)


def test_each_named_reader_opens_one_copy_of_the_contents():
    assert unseal(PAYLOAD, ANN, LABEL) == unseal(PAYLOAD, BOB, LABEL) == CONTENTS
    assert b"weights" not in PAYLOAD
    assert len(PAYLOAD) == len(CONTENTS) + 32 + 2 * 112


def test_nobody_else_does_even_in_a_readers_place():
    with pytest.raises(FedGenError, match="another key"):
        unseal(PAYLOAD, EVE, LABEL)
    ann, eve = (bytes.fromhex(public_key(each)) for each in (ANN, EVE))
    with pytest.raises(FedGenError, match="broken"):
        unseal(PAYLOAD.replace(ann, eve), EVE, LABEL)


def test_a_payload_cannot_pass_for_another_rounds():
    with pytest.raises(FedGenError, match="broken"):
        unseal(PAYLOAD, ANN, ("model", "run", 4, "author"))


def test_equal_contents_do_not_look_alike():
    assert seal(CONTENTS, [public_key(ANN)], LABEL)[-100:] != PAYLOAD[-100:]


@given(st.integers(0, 200), st.booleans())
def test_damage_is_refused(index, cut):
    payload = seal(b"\0" * 60, [public_key(ANN)], LABEL)
    rest = b"" if cut else bytes([payload[index] ^ 1]) + payload[index + 1 :]
    with pytest.raises(FedGenError):
        unseal(payload[:index] + rest, ANN, LABEL)
