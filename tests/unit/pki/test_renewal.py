from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from unpin.pki import AGENT_SECRET, AUTHORITY_SECRET, GATEWAY_SECRET, operator_context, renew
from unpin.pki.tls import AgentIdentity

START = datetime(2030, 1, 1, tzinfo=UTC)


def trusts(verifier, peer, now):
    store = Store(x509.load_pem_x509_certificates(verifier["ca.crt"]))
    try:
        policy = PolicyBuilder().store(store).time(now)
        if "install.key" in peer:
            verifier = policy.build_client_verifier()
        else:
            verifier = policy.build_server_verifier(x509.DNSName("unpin-gateway"))
        verifier.verify(x509.load_pem_x509_certificate(peer["tls.crt"]), [])
    except VerificationError:
        return False
    return True


def all_trust_each_other(now, *states):
    parties = [data for state in states for data in state.values()]
    return all(trusts(one, other, now) for one in parties for other in parties)


def test_nothing_changes_when_nothing_is_due():
    secrets = renew({}, START)
    assert list(secrets) == [AUTHORITY_SECRET, AGENT_SECRET, GATEWAY_SECRET]
    assert renew(secrets, START + timedelta(days=100)) == secrets


def test_agents_get_no_key_but_their_own_and_the_install_key():
    secrets = renew({}, START)
    assert set(secrets[AGENT_SECRET]) == {"ca.crt", "tls.crt", "tls.key", "install.key"}
    assert secrets[AGENT_SECRET]["tls.key"] not in secrets[AUTHORITY_SECRET].values()


def test_the_gateway_gets_no_key_but_its_own():
    secrets = renew({}, START)
    assert set(secrets[GATEWAY_SECRET]) == {"ca.crt", "tls.crt", "tls.key"}
    assert len({data["tls.key"] for data in secrets.values()}) == 3


def test_adding_the_gateways_secret_changes_no_other():
    older = {name: data for name, data in renew({}, START).items() if name != GATEWAY_SECRET}
    assert older.items() < renew(older, START).items()


def test_old_and_new_secrets_work_together_through_twenty_years_of_renewals():
    first = current = renew({}, START)
    issuers = set()
    for day in range(5, 20 * 365, 5):
        now = START + timedelta(days=day)
        previous, current = current, renew(current, now)
        if current != previous:
            assert all_trust_each_other(now + timedelta(days=90), previous, current)
            assert renew(current, now) == current
            issuers.add(current[AUTHORITY_SECRET]["issuer.crt"])
    assert len(issuers) == 3
    assert first[AGENT_SECRET]["ca.crt"] not in current[AGENT_SECRET]["ca.crt"]
    before, after = (AgentIdentity.load(state[AGENT_SECRET]) for state in (first, current))
    assert (after.authority, after.install_key) == (before.authority, before.install_key)


def test_a_new_ca_does_not_sign_until_the_agents_secret_trusts_it():
    due = START + timedelta(days=8 * 365 + 1)
    before = renew(renew({}, START), due - timedelta(days=2))
    crashed = before | {AUTHORITY_SECRET: renew(before, due)[AUTHORITY_SECRET]}
    assert "successor.crt" in crashed[AUTHORITY_SECRET]
    later = due + timedelta(days=30)
    assert all_trust_each_other(later, crashed, renew(crashed, later))


@pytest.mark.parametrize("kept", [AUTHORITY_SECRET, AGENT_SECRET])
def test_the_install_key_outlives_the_loss_of_either_secret(kept):
    secrets = renew({}, START)
    mended = renew({kept: secrets[kept]}, START)
    assert mended[AGENT_SECRET]["install.key"] == secrets[AGENT_SECRET]["install.key"]
    assert all_trust_each_other(START, mended)


def test_an_install_key_restored_from_a_backup_wins():
    secrets = renew({}, START) | {AGENT_SECRET: {"install.key": b"k" * 32}}
    mended = renew(secrets, START)
    assert mended[AUTHORITY_SECRET]["install.key"] == mended[AGENT_SECRET]["install.key"] == b"k" * 32


@pytest.mark.parametrize("key", ["ca.crt", "tls.crt", "tls.key", "issuer.crt", "issuer.key"])
def test_a_damaged_entry_is_replaced(key):
    secrets = renew({}, START)
    secrets[AUTHORITY_SECRET][key] = b"garbage"
    assert all_trust_each_other(START, renew(secrets, START))


def test_secrets_that_expired_while_the_cluster_was_off_are_replaced():
    now = START + timedelta(days=11 * 365)
    assert all_trust_each_other(now, renew(renew({}, START), now))


def test_two_installs_do_not_trust_each_other():
    assert not all_trust_each_other(START, renew({}, START), renew({}, START))


def test_the_same_secret_gives_the_same_context_so_that_connections_are_kept():
    data = renew({}, START)[AUTHORITY_SECRET]
    assert operator_context(data) is operator_context(dict(data))
