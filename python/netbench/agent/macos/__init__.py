"""macOS's twins of the Linux modules that `system` names.

Layouts, numbers and wording are those of Apple's XNU and network_cmds sources.
"""
