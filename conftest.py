"""At the root, so that it reaches both folders that pytest.ini lists."""

pytest_plugins = ["support.fixtures"]
