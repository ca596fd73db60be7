import pytest

from support import guests, needs
from support.lab import Lab


@pytest.fixture(scope="session")
def vm_lab(namespaces):
    """Yields a one-host lab and two guests. Booting is slow, so all tests share them."""
    guests.require()
    needs.program("ibv_devinfo")
    links = ("qsfp0,speed=20,mtu=9000", "m1,speed=10", "m2,speed=10")
    with Lab(*links, hosts=1, user="ordinary") as lab:
        yield lab, *guests.boot(lab, 2)


@pytest.fixture
def lab(vm_lab):
    return vm_lab[0]


@pytest.fixture
def g1(vm_lab):
    return vm_lab[1]


@pytest.fixture
def g2(vm_lab):
    return vm_lab[2]
