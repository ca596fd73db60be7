"""From options and inventories to what will be run. Nothing here touches a host."""
