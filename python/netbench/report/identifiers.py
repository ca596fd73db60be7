"""Stand-ins for what identifies a machine by its form alone: addresses, MACs and GUIDs."""

import ipaddress
import re

# A MAC, GUID or UUID; and its bare digits, as udev puts them in enx… and the like.
HARDWARE = r"""(?ix:
      (?<![^\W_]) (?:
          [0-9a-f]{2} (?: (?::[0-9a-f]{2}){5,19} | (?:-[0-9a-f]{2}){5} )
        | (?<![0-9a-f]:) [0-9a-f]{4} (?::[0-9a-f]{4}){3} (?!::)
        | [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12}
      ) (?! [^\W_] | :\w )
    | (?: (?<=[a-z0]x) | (?<![^\W_]) (?= \d*[a-f] ) )
      (?: [0-9a-f]{32} | [0-9a-f]{16} | [0-9a-f]{12} ) (?![^\W_])
)"""
IPV6 = r"(?i:(?<!\w)(?:[0-9a-f]{0,4}:){2,7}(?:[0-9a-f]{1,4}|(?<=::))(?!\w|[:.]\w))"
IPV4 = r"(?<![^\W_])(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?![^\W_]|\.\d)"

# From the ranges that are set aside for benchmarks and documentation.
IPV4_BLOCKS = ipaddress.ip_address("198.19.0.0")
IPV6_BLOCKS = ipaddress.ip_address("2001:db8::")
LINK_LOCAL = ipaddress.ip_address("fe80::")


class Identifiers:
    """Each gets the same stand-in however it is spelt."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[object, int]] = {}

    def number(self, kind: str, thing: object) -> int:
        """From 1 up, within each kind."""
        seen = self._numbers.setdefault(kind, {})
        return seen.setdefault(thing, len(seen) + 1)

    def hardware(self, text: str) -> str:
        digits = re.sub("[:-]", "", text.lower())
        if set(digits) in ({"0"}, {"f"}):
            return text
        others = iter(f"02{self.number('hardware', digits):0{len(digits) - 2}x}")
        return re.sub(r"\w", lambda _: next(others), text)

    def address(self, text: str) -> str:
        """Those that share a /24 or a /64 still do, so that routes and subnets can be followed."""
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            return text
        is_mask = address.version == 4 and text.startswith("255.")
        if address.is_loopback or address.is_unspecified or is_mask:
            return text
        if address.version == 4:
            block, last = divmod(int(address), 256)
            return str(IPV4_BLOCKS + (self.number("ipv4", block) << 8) + last)
        block, last = divmod(int(address), 1 << 64)
        first = IPV6_BLOCKS + (self.number("ipv6", block) << 80)
        # The lower half is often made of the MAC.
        return str(
            (LINK_LOCAL if address.is_link_local else first) + (last and self.number("id", last))
        )
