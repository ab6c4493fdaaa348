"""Video, MJPEG streams, and drawing boxes and text."""
