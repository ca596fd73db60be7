"""Python runs this as the agent starts, and the ranks are forks of the agent."""

import torch  # noqa: F401
