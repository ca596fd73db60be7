"""What stands between a PCI device and its peers: the IOMMU, and Access Control Services (ACS)."""

from msgspec import Struct

# The IOMMU domain types in which a device's addresses are translated.
TRANSLATING_DOMAINS = ("DMA", "DMA-FQ")


class Bridge(Struct, frozen=True):
    address: str
    #: Whether ACS sends peer-to-peer traffic up to the CPU. Null if that could not be read.
    redirects: bool | None = None


class PciIsolation(Struct, frozen=True):
    #: The type of the device's IOMMU domain, such as DMA-FQ or identity. Null if it has none.
    iommu: str | None = None
    #: The bridges from the device up to its root port, nearest first.
    bridges: tuple[Bridge, ...] = ()

    @property
    def is_translated(self) -> bool:
        return self.iommu in TRANSLATING_DOMAINS

    def shares_switch(self, other: "PciIsolation") -> bool:
        return not {*self.bridges}.isdisjoint(other.bridges)

    def bridges_to(self, other: "PciIsolation") -> set[Bridge]:
        """Returns the bridges on the shortest path to the other device."""
        return {*self.bridges} ^ {*other.bridges}
