"""The driver for BMv2 switches, over P4Runtime and Thrift."""
