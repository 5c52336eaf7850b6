"""What may be shown of MLFLOW_TRACKING_URI, which can hold a password anywhere."""

import re

# In an address of any other form, nothing tells where a password ends.
USUAL_FORM = re.compile(
    r"(?P<scheme>[\w+]+)://(?:[^/?#\s]*@)?(?P<host>[^/?#@;=\s]*)(?P<path>[^?#@;=\s]*)(?:[?#][^@\s]*)?"
)


def host_of(address: str) -> str:
    parts = USUAL_FORM.fullmatch(address)
    return parts["host"] if parts else ""


def pages_of(address: str) -> str:
    """Gives the address of a web server's pages, or nothing for any other store."""
    parts = USUAL_FORM.fullmatch(address)
    if not parts or parts["scheme"] not in ("http", "https"):
        return ""
    return f"{parts['scheme']}://{parts['host']}{parts['path'].rstrip('/')}/"


def without_secrets(text: str, address: str) -> str:
    """`text` is an error's, which can quote the address, or any piece of one that its library misread."""
    if re.search("[@=]", address) and not USUAL_FORM.fullmatch(address):
        return (
            "its words are left out, since they may hold a password. The address must have the form "
            "SCHEME://USER:PASSWORD@HOST, with a password's special characters percent-encoded"
        )
    return re.sub(r"(?<=://)[^/\s]*@|[?#]\S*=\S*", "", text)
