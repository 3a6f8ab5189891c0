import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import given
from hypothesis import strategies as st

from rifl.errors import InputError, TrustError
from rifl.wire import keys
from rifl.wire.documents import Envelope
from rifl.wire.messages import Invitation
from rifl.wire.outbound import Acknowledgement, Enrolment

KEY, OTHER, THIRD = keys.Key(), keys.Key(), keys.Key()
DOCUMENT = Acknowledgement(study="a" * 64, site="Hôpital 北")


def test_a_signed_document_survives_the_wire():
    envelope = Envelope.parse(keys.sign(DOCUMENT, KEY).to_bytes(), "wire")
    assert keys.verify(envelope, Acknowledgement, KEY.public) == DOCUMENT


def test_the_signature_is_over_the_dsse_encoding():
    envelope = keys.seal("http://example.com/HelloWorld", b"hello world", KEY)
    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(KEY.public))
    signed = b"DSSEv1 29 http://example.com/HelloWorld 11 hello world"
    assert public.verify(envelope.signatures[0].sig, signed) is None


@given(st.data())
def test_any_changed_byte_is_refused(data):
    envelope = keys.sign(DOCUMENT, KEY)
    payload = bytearray(envelope.payload)
    payload[data.draw(st.integers(0, len(payload) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(TrustError):
        keys.verify(envelope.model_copy(update={"payload": bytes(payload)}), Acknowledgement, KEY.public)


def test_another_signer_is_refused():
    with pytest.raises(TrustError):
        keys.verify(keys.sign(DOCUMENT, OTHER), Acknowledgement, KEY.public)


def test_one_kind_of_document_cannot_pass_as_another():
    with pytest.raises(InputError, match="another kind"):
        keys.verify(keys.sign(DOCUMENT, KEY), Enrolment, KEY.public)


def test_a_newer_format_names_both_versions_and_who_must_upgrade():
    envelope = keys.seal("application/vnd.rifl.acknowledgement.v2+json", b"{}", KEY)
    with pytest.raises(InputError, match=r"format 2 .* reads 1: upgrade this installation"):
        keys.verify(envelope, Acknowledgement, KEY.public)


def test_the_chain_leads_from_any_pinned_key_to_the_newest():
    chain = [keys.next_link(KEY), keys.next_link(OTHER, KEY), keys.next_link(THIRD, OTHER)]
    for pinned in (KEY, OTHER, THIRD):
        assert keys.follow(chain, pinned.public) == [KEY.public, OTHER.public, THIRD.public]


@pytest.mark.parametrize(
    "chain",
    [
        [],
        [keys.next_link(THIRD)],
        [keys.next_link(KEY)],  # rolled back to before the pin
        [keys.next_link(THIRD), keys.next_link(OTHER, KEY)],  # a false history
        [
            keys.next_link(OTHER),
            keys.sign(keys.CoordinatorKey(public_key=THIRD.public, previous=OTHER.public), THIRD),
        ],
    ],
)
def test_a_chain_that_the_pinned_key_does_not_vouch_for_is_refused(chain):
    with pytest.raises(TrustError):
        keys.follow(chain, OTHER.public)


def test_an_invitation_survives_line_wrapping_and_says_when_it_is_cut():
    invitation = Invitation(
        site="a", url="https://a.example", authority=None, coordinator_key=KEY.public, secret="s"
    )
    text = invitation.to_text()
    assert Invitation.from_text(f" {text[:40]}\r\n{text[40:]}\n") == invitation
    with pytest.raises(InputError, match="Copy all of it"):
        Invitation.from_text(text[:-12])
