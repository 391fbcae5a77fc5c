"""The numbers inside a private key, which a program may print in another format."""

import base64
import functools
import re

_BODY = re.compile(r"-----(?:\\[nr]|\s)*([A-Za-z0-9+/=\s\\]+)")


@functools.lru_cache(64)
def list_secret_numbers(key: str) -> list[str]:
    """Return in hex the secret numbers of a key in PEM. An encrypted, cut or unusual one has none."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    body = _BODY.search(key)
    try:
        der = base64.b64decode(re.sub(r"\\[nr]", "", body[1]) if body else "")
        loaded = load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return []
    if isinstance(loaded, ed25519.Ed25519PrivateKey):
        return [loaded.private_bytes_raw().hex()]
    if isinstance(loaded, ec.EllipticCurvePrivateKey):
        return [loaded.private_numbers().private_value.to_bytes((loaded.key_size + 7) // 8).hex()]
    if isinstance(loaded, rsa.RSAPrivateKey):
        own = loaded.private_numbers()
        numbers = (own.d, own.p, own.q, own.dmp1, own.dmq1, own.iqmp)
        return [number.to_bytes((number.bit_length() + 7) // 8).hex() for number in numbers]
    return []
