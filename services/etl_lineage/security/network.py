"""HTTP to hosts that users name, with a guard against requests to the service's own network (SSRF)."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from requests import Session
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.connectionpool import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.util.connection import create_connection

from etl_lineage.errors import CatalogError

ALLOW_PRIVATE_VARIABLE = "ICEBERG_REST_ALLOW_PRIVATE_NETWORK"
_CONNECT_SECONDS = 10
# IPv6 addresses that end in an IPv4 address, which a gateway then connects to.
_CARRIERS = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))


def _look_up(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


@dataclass(frozen=True)
class Network:
    allow_private: bool = False
    # A file of authorities to trust in place of the usual ones. Nothing turns verification off.
    ca_bundle: str | None = None
    look_up: Callable[[str], Sequence[str]] = _look_up

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Network":
        return cls(environ.get(ALLOW_PRIVATE_VARIABLE, "").lower() == "true", environ.get("REQUESTS_CA_BUNDLE"))

    def addresses(self, host: str) -> Sequence[str]:
        """The host's addresses. Raises CatalogError if any of them is not allowed."""
        found = self.look_up(host)
        for address in map(_destination, found):
            # Metadata servers, which hand out the service's own credentials, are link-local.
            if address.is_link_local or address.is_multicast or address.is_unspecified:
                raise CatalogError(f"{host} resolves to a link-local or special address, which is never allowed.")
            if not self.allow_private and not _is_public(address):
                raise CatalogError(
                    f"{host} resolves to an address that is not public. "
                    f"To reach a private network, start the service with {ALLOW_PRIVATE_VARIABLE}=true."
                )
        return found

    def connect(self, host: str, port: int) -> socket.socket:
        """Connects to an address that was checked, never to the name, whose next answer could differ."""
        failure = OSError(f"{host} has no address")
        for address in self.addresses(host):
            try:
                return create_connection((address, port), _CONNECT_SECONDS)
            except OSError as error:
                failure = error
        raise failure

    def session(self) -> Session:
        session = Session()
        # A proxy would connect in our place, unchecked, and .netrc would lend the service's passwords.
        session.trust_env = False
        session.verify = self.ca_bundle or True
        adapter = HTTPAdapter()
        adapter.poolmanager.pool_classes_by_scheme = {
            "http": self._pool(HTTPConnectionPool, HTTPConnection),
            "https": self._pool(HTTPSConnectionPool, HTTPSConnection),
        }
        session.mount("http://", adapter)
        session.mount("https://", adapter)
        return session

    def _pool(self, pool: type, connection: type) -> Any:
        # urllib3 opens every socket through `_new_conn`; its own SOCKS support hooks in at the same place.
        guarded = type(connection.__name__, (connection,), {"_new_conn": lambda it: self.connect(it.host, it.port)})
        return type(pool.__name__, (pool,), {"ConnectionCls": guarded})


def _destination(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return address
    if any(address in network for network in _CARRIERS):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not address.is_reserved and not site_local
