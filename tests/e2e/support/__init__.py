"""What the end-to-end tests share: making data, running the daemon and reading it back."""

import pytest

pytest.register_assert_rewrite("support.daemon", "support.stores", "support.streams")
