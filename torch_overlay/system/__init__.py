"""What every part needs of the machine: the cache, locks, safe writes, git and the terminal."""
