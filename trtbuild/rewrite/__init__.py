"""The kit with which every pass matches, builds, replaces and declines."""
