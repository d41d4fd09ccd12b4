"""The model test. Start with test_model.py; docs/internals/testing.md says how to run it."""

import pytest

pytest.register_assert_rewrite("model.checks", "model.routes", "model.world")
