"""Tests any firmware against docs/protocol.md, over its serial port."""
