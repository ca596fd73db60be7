"""`netbench setup`: finds the cabling, plans addresses and MTUs, and applies or removes them."""
