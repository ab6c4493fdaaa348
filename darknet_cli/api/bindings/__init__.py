"""The objects behind `darknet_cli.darknet`, which stand for the C library's structures."""
