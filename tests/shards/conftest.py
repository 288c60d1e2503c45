from tests.racks import own_rack, rack  # noqa: F401
